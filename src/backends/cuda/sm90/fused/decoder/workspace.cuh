#pragma once

// Results go from one block's registers to another's through the L2 cache, with no flag and no
// fence: the data itself shows that it has come.

#include "backends/cuda/sm90/epilogue_math.cuh"
#include "backends/cuda/sm90/fused/decoder/problem.hpp"
#include "backends/cuda/sm90/ptx/wgmma.cuh"

namespace accelbench::sm90::decoder {

static_assert(kSlots == kWarpGroupSize && kTileTokens == kMmaRows);

/// What one kernel is compiled for.
struct Design {
  int tiles;
  int part_keys;
  bool adaptive;

  bool operator==(const Design&) const = default;
};

/// A consumer warp group: a tile's, or where there is only one tile, the second is its helper.
class Group {
 public:
  __device__ explicit Group(int index) : barrier_(1 + index) {}

  __device__ static int thread() { return static_cast<int>(threadIdx.x % kWarpGroupSize); }

  /// The assembler moves no read or write past a barrier. Left alone, it delays them.
  __device__ void keep_order() const { named_barrier_sync<kWarpGroupSize>(barrier_); }

  /// Also a barrier.
  __device__ bool any(bool own) const {
    int found = 0;
    __syncwarp();
    asm volatile(
        "{.reg .pred p; setp.ne.b32 p, %1, 0; bar.red.or.pred p, %2, %3, p; selp.b32 %0, 1, 0, p;}"
        : "=r"(found)
        : "r"(int{own}), "r"(barrier_), "n"(kWarpGroupSize)
        : "memory");
    return found != 0;
  }

  /// Named barriers between the two. Each matrix has a turn.
  enum Meeting { kStageBegun = 3, kHalfDone, kNewKeysStored, kFirstTurn };
  __device__ static void announce(Meeting meeting) {
    named_barrier_arrive<2 * kWarpGroupSize>(meeting);
  }
  __device__ static void await(Meeting meeting) { named_barrier_sync<2 * kWarpGroupSize>(meeting); }

 private:
  int barrier_;
};

/// Two NaN that no conversion gives.
constexpr uint32_t kBlank = 0xFFFFFFFF;

// A slot moves as one value of 128 bits, so whoever sees a part of it sees it all.
#define READ_SLOT(condition)                                                            \
  "{.reg .b64 low, high; .reg .b128 all;"                                               \
  "mov.b64 low, {%0, %1}; mov.b64 high, {%2, %3}; mov.b128 all, {low, high};" condition \
  " ld.relaxed.gpu.global.b128 all, [%4];"                                              \
  "mov.b128 {low, high}, all; mov.b64 {%0, %1}, low; mov.b64 {%2, %3}, high;}"

__device__ inline uint4 read(const uint4& slot) {
  uint4 words{};
  asm volatile(READ_SLOT("")
               : "+r"(words.x), "+r"(words.y), "+r"(words.z), "+r"(words.w)
               : "l"(&slot)
               : "memory");
  return words;
}

/// For a branch of its own. Plain zeros would be written ahead of the branch, by every warp.
__device__ inline void clear(uint4& words) {
  asm volatile("mov.b32 %0, 0; mov.b32 %1, 0; mov.b32 %2, 0; mov.b32 %3, 0;"
               : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w));
}

// These read if `wanted` is not zero.
__device__ inline void read_if(uint32_t wanted, const uint4& slot, uint4& words) {
  asm volatile(READ_SLOT(".reg .pred p; setp.ne.b32 p, %5, 0; @p")
               : "+r"(words.x), "+r"(words.y), "+r"(words.z), "+r"(words.w)
               : "l"(&slot), "r"(wanted)
               : "memory");
}
__device__ inline void read_if(uint32_t wanted, const uint2& slot, uint2& words) {
  asm volatile(
      "{.reg .pred p; .reg .b64 all; setp.ne.b32 p, %3, 0; mov.b64 all, {%0, %1};"
      "@p ld.relaxed.gpu.global.b64 all, [%2]; mov.b64 {%0, %1}, all;}"
      : "+r"(words.x), "+r"(words.y)
      : "l"(&slot), "r"(wanted)
      : "memory");
}

/// Reads `slot_of(i)` into `parts[i]` for each bit `i` of `wanted`.
template <typename Words, int kCount, typename SlotOf>
__device__ void read_some(uint32_t wanted, Words (&parts)[kCount], SlotOf slot_of) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) read_if(wanted & 1U << i, slot_of(i), parts[i]);
}

__device__ inline void publish_if(bool wanted, uint4& slot, uint4 words) {
  asm volatile(
      "{.reg .pred p; .reg .b64 low, high; .reg .b128 all; setp.ne.b32 p, %5, 0;"
      "mov.b64 low, {%1, %2}; mov.b64 high, {%3, %4}; mov.b128 all, {low, high};"
      "@p st.relaxed.gpu.global.b128 [%0], all;}" ::"l"(&slot),
      "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w), "r"(int{wanted}));
}
__device__ inline void publish_if(bool wanted, uint2& slot, uint2 words) {
  asm volatile(
      "{.reg .pred p; .reg .b64 all; setp.ne.b32 p, %3, 0; mov.b64 all, {%1, %2};"
      "@p st.relaxed.gpu.global.b64 [%0], all;}" ::"l"(&slot),
      "r"(words.x), "r"(words.y), "r"(int{wanted}));
}

__device__ inline void publish_if(bool wanted, uint32_t& to, uint32_t word) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %2, 0; @p st.relaxed.gpu.global.b32 [%0], %1;}" ::"l"(&to),
      "r"(word), "r"(int{wanted}));
}

__device__ inline bool is_blank(const uint4& words) { return words.x == kBlank; }

/// Ends the kernel with an error after some seconds of failures.
template <typename Attempt>
__device__ void until(Attempt attempt) {
  constexpr int kMostAttempts = 1 << 25;
#pragma unroll 1
  for (int attempts = 0; !attempt(); ++attempts)
    asm volatile("{.reg .pred p; setp.eq.s32 p, %0, %1; @p trap;}" ::"r"(attempts),
                 "n"(kMostAttempts));
}

__device__ inline void wait_for_slot(const uint4& slot) {
  until([&] { return !is_blank(read(slot)); });
}

/// If `wanted`, reads `slot_of(i)` into each of `slots`, until none is blank.
template <int kCount, typename SlotOf>
__device__ void gather(bool wanted, uint4 (&slots)[kCount], SlotOf slot_of) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) slots[i] = {wanted ? kBlank : 0, 0, 0, 0};
  until([&] {
#pragma unroll
    for (int i = 0; i < kCount; ++i) read_if(is_blank(slots[i]), slot_of(i), slots[i]);
    uint32_t most = 0;
#pragma unroll
    for (int i = 0; i < kCount; ++i) most = max(most, slots[i].x);
    return most != kBlank;
  });
  __syncwarp();
}

/// The parity of a use, as `Parts` carry it.
class Tag {
 public:
  __device__ explicit Tag(int use) : bit_(use & 1) {}

  template <typename Words>
  __device__ Words on(Words words) const {
    words.x = (words.x & ~1U) | bit_;
    return words;
  }

  template <typename Words>
  __device__ Words off(Words words) const {
    words.x ^= bit_;
    return words;
  }

  /// A bit for each of `parts` that lacks this tag.
  template <typename Words, int kCount>
  __device__ uint32_t missing(const Words (&parts)[kCount]) const {
    uint32_t tags = 0;
#pragma unroll
    for (int i = 0; i < kCount; ++i) tags = __funnelshift_r(tags, parts[i].x, 1);
    return (tags ^ -bit_) >> (32 - kCount);
  }

 private:
  uint32_t bit_;
};

/// A consumer thread's place in a `Slice`.
struct ThreadSlot {
  __device__ ThreadSlot(int thread, const Tile& tile)
      : own(thread), read_from(min(own, tile.last_slot)) {}

  __device__ bool has_token() const { return own == read_from; }

  int own;
  /// Threads with no token read the last one's slot, so that they too hold real numbers.
  int read_from;
};

__device__ inline uint32_t word_of(const uint4& slot, int i) {
  return i == 0 ? slot.x : i == 1 ? slot.y : i == 2 ? slot.z : slot.w;
}
/// In the order of an accumulator.
__device__ inline float bf16_of(const uint4& slot, int i) {
  return half_of(word_of(slot, i / 2), i % 2);
}

}  // namespace accelbench::sm90::decoder
