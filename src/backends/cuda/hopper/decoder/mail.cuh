#pragma once

// Results go from one block's registers to another's through the L2 cache, with no flag and no
// fence: the data itself shows that it has come.

#include "backends/cuda/hopper/decoder/problem.hpp"
#include "backends/cuda/hopper/wgmma.cuh"

namespace accelbench::hopper::decoder {

/// Two NaN that no conversion gives.
constexpr uint32_t kBlank = 0xFFFFFFFF;

__device__ inline uint4 read(const uint4& slot) {
  uint4 words;
  asm volatile("ld.relaxed.gpu.global.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
               : "l"(&slot)
               : "memory");
  return words;
}
__device__ inline uint2 read(const uint2& slot) {
  uint2 words;
  asm volatile("ld.relaxed.gpu.global.v2.b32 {%0, %1}, [%2];"
               : "=r"(words.x), "=r"(words.y)
               : "l"(&slot)
               : "memory");
  return words;
}

__device__ inline void post_if(bool wanted, uint4& slot, uint4 words) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %5, 0; @p st.relaxed.gpu.global.v4.b32 [%0], {%1, %2, %3, "
      "%4};}" ::"l"(&slot),
      "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w), "r"(int{wanted}));
}
__device__ inline void post_if(bool wanted, uint2& slot, uint2 words) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %3, 0; @p st.relaxed.gpu.global.v2.b32 [%0], {%1, %2};}" ::"l"(
          &slot),
      "r"(words.x), "r"(words.y), "r"(int{wanted}));
}

/// A slot's halves may come in separate writes.
__device__ inline bool is_blank(const uint4& words) { return max(words.x, words.z) == kBlank; }

/// Ends the kernel with an error after some seconds of failures.
template <typename Attempt>
__device__ void until(Attempt attempt) {
  constexpr int kMostAttempts = 1 << 25;
#pragma unroll 1
  for (int attempts = 0; !attempt(); ++attempts)
    asm volatile("{.reg .pred p; setp.eq.s32 p, %0, %1; @p trap;}" ::"r"(attempts),
                 "n"(kMostAttempts));
}

__device__ inline void await_slot(const uint4& slot) {
  until([&] { return !is_blank(read(slot)); });
}

/// The parity of a layer, as `Parts` carry it.
class Tag {
 public:
  __device__ explicit Tag(int layer) : bit_(layer % 2) {}

  template <typename Words>
  __device__ Words on(Words words) const {
    words.x = (words.x & ~1U) | bit_;
    return words;
  }

  /// Reads `slot_of(i)` into each of `parts`, once all have this tag, and takes it off.
  template <typename Words, int kCount, typename SlotOf>
  __device__ void gather(Words (&parts)[kCount], SlotOf slot_of) const {
    until([&] {
#pragma unroll
      for (int i = 0; i < kCount; ++i) parts[i] = read(slot_of(i));
      uint32_t differences = 0;
#pragma unroll
      for (int i = 0; i < kCount; ++i) differences |= parts[i].x ^= bit_;
      return differences % 2 == 0;
    });
  }

 private:
  uint32_t bit_;
};

/// A thread's two rows are this one and the eighth after it.
__device__ inline int upper_row_of(int slot) {
  return slot / kWarpSize * 16 + slot % kWarpSize / 4;
}

/// A thread of the warp group that multiplies.
struct Seat {
  __device__ explicit Seat(const Problem& p)
      : own(static_cast<int>(threadIdx.x)), read_from(min(own, p.last_slot)) {}

  __device__ bool has_token() const { return own == read_from; }

  int own;
  /// Threads with no token read the last one's slot, so that they too hold real numbers.
  int read_from;
};

/// Eight sums in the order of a product's columns, as a slot.
__device__ inline uint4 rounded_slot(const float* sums) {
  return {gpu::pack_bf16(sums[0], sums[1]), gpu::pack_bf16(sums[2], sums[3]),
          gpu::pack_bf16(sums[4], sums[5]), gpu::pack_bf16(sums[6], sums[7])};
}

__device__ inline float low_bf16(uint32_t pair) { return __uint_as_float(pair << 16); }
__device__ inline float high_bf16(uint32_t pair) { return __uint_as_float(pair & 0xFFFF0000); }

}  // namespace accelbench::hopper::decoder
