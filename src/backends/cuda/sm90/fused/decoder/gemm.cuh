#pragma once

#include "backends/cuda/sm90/fused/decoder/producer.cuh"
#include "backends/cuda/sm90/fused/decoder/workspace.cuh"

namespace accelbench::sm90::decoder {

/// How much of a GEMM's K a warp group takes.
enum class KRange { all, first_half, second_half };

/// The helper's results of one GEMM, as its threads hold them.
struct HalfResult {
  uint4 chunks[8][kSlots];
};

/// Two tiles take the tensor cores one after the other, so that each one's MMAs run while the
/// other's results travel. Side by side, both would wait for the MMAs of both.
template <Design kDesign, Matrix kMatrix>
struct Turn {
  __device__ static void await(bool wanted = true) {
    if constexpr (kDesign.tiles > 1) {
      asm volatile("{.reg .pred p; setp.ne.b32 p, %0, 0; @p bar.sync %1, %2;}" ::"r"(
                       int{wanted && !leads()}),
                   "n"(Group::kFirstTurn + int{kMatrix}), "n"(2 * kWarpGroupSize)
                   : "memory");
    }
  }
  __device__ static void pass(bool wanted = true) {
    if constexpr (kDesign.tiles > 1) {
      asm volatile("{.reg .pred p; setp.ne.b32 p, %0, 0; @p bar.arrive %1, %2;}" ::"r"(
                       int{wanted && leads()}),
                   "n"(Group::kFirstTurn + int{kMatrix}), "n"(2 * kWarpGroupSize)
                   : "memory");
    }
  }

 private:
  __device__ static bool leads() { return threadIdx.x < kWarpGroupSize; }
};

/// An RMSNorm's factors for a thread's two rows.
class RowFactors {
 public:
  /// It does not wait, so the GEMM can go first.
  __device__ void ask(const NormInput& x, ThreadSlot thread) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) squares_[i] = read(x.squares[i][thread.read_from]);
  }

  /// By whole warps.
  __device__ void find(const NormInput& x, ThreadSlot thread, float epsilon) {
    until([&] {
      uint32_t most = 0;
#pragma unroll
      for (int i = 0; i < 4 * kCount; ++i) most = max(most, word_of(squares_[i / 4], i % 4));
      if (most == kBlank) ask(x, thread);
      return most != kBlank;
    });
    __syncwarp();
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float sums[kCount] = {};
#pragma unroll
      for (int i = 0; i < 4 * kCount; ++i)
        sums[i / 4] += half_of(word_of(squares_[i / 4], i % 4), row);
      factors_[row] =
          inverse_rms(quad_sum(sums[0] + sums[1] + (sums[2] + sums[3])) / kHiddenSize, epsilon);
    }
  }

  __device__ float operator[](int row) const { return factors_[row]; }

 private:
  static constexpr int kCount = sizeof(NormInput::squares) / sizeof(Slice);
  static_assert(kCount == 4);

  uint4 squares_[kCount];
  float factors_[2];
};

/// Slices of activations, straight from the L2 cache, times a block's share of a matrix.
template <Design kDesign, Matrix kMatrix, KRange kRange = KRange::all>
class Gemm {
  using Weights = Place<kDesign.part_keys, kMatrix>;
  using OwnTurn = Turn<kDesign, kMatrix>;
  static constexpr int kColumns = Weights::kShare.rows;
  static constexpr int kAllSlices = Weights::kShare.panels * kPanelSlices;
  static constexpr int kSlices = kRange == KRange::all ? kAllSlices : kAllSlices / 2;
  static constexpr int kFirstSlice = kRange == KRange::second_half ? kSlices : 0;

 public:
  Accumulator<kColumns> result;

  /// Of slices that have all come.
  __device__ void compute(const uint4 (&slots)[kSlices]) {
    OwnTurn::await();
    wgmma_fence();
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice) start_slice(slice, slots[slice]);
    wgmma_commit();
    OwnTurn::pass();
    wgmma_wait<0>();
    result.pin();
  }

  __device__ void compute(const Slice* x, ThreadSlot thread) {
    uint4 slots[kSlices];
    gather(thread.has_token(), slots,
           [&](int slice) -> const uint4& { return x[kFirstSlice + slice][thread.own]; });
    compute(slots);
  }

  /// Every block reads all of a norm's input, so each thread awaits only one slot, as a sample. A
  /// blank that slips through makes its row NaN, and then the GEMM is done again, after a wait for
  /// every slot.
  __device__ void compute(const NormInput& input, ThreadSlot thread, Group group, float epsilon) {
    const Slice* x = input.values + kFirstSlice;
    uint4 held[kHeld][kBatch];
    const auto fetch = [&](int batch) {
#pragma unroll
      for (int i = 0; i < kBatch; ++i)
        held[batch % kHeld][i] = read(x[batch * kBatch + i][thread.read_from]);
    };
    const bool has_tokens = __any_sync(0xFFFFFFFF, thread.has_token());
    wait_for_slot(x[thread.own % kSlices][thread.read_from]);
    group.any(false);
#pragma unroll 1
    for (bool all_came = false;; all_came = true) {
      if constexpr (kRange != KRange::second_half) factors_.ask(input, thread);
      if (has_tokens) {
#pragma unroll
        for (int batch = 0; batch < kHeld; ++batch) fetch(batch);
      } else {
#pragma unroll
        for (int i = 0; i < kHeld * kBatch; ++i) clear(held[i / kBatch][i % kBatch]);
      }
      group.keep_order();
      if constexpr (kRange != KRange::second_half) factors_.find(input, thread, epsilon);
      stream(held, group, fetch, /*takes_turn=*/!all_came);
      if (!group.any(!all_came && (isnan(result[0]) || isnan(result[2])))) return;
#pragma unroll 1
      for (int slice = 0; slice < kSlices; ++slice) wait_for_slot(x[slice][thread.read_from]);
      __syncwarp();
    }
  }

  __device__ void send(HalfResult& half) const {
#pragma unroll
    for (int chunk = 0; chunk < result.kChunks; ++chunk)
      half.chunks[chunk][Group::thread()] = result.bits_of(chunk);
    Group::announce(Group::kHalfDone);
  }

  __device__ void add_received(const HalfResult& half) {
    Group::await(Group::kHalfDone);
#pragma unroll
    for (int chunk = 0; chunk < result.kChunks; ++chunk) {
      const uint4 words = half.chunks[chunk][Group::thread()];
#pragma unroll
      for (int i = 0; i < 4; ++i) result[4 * chunk + i] += __uint_as_float(word_of(words, i));
    }
  }

  /// Makes the result that of rows that had been through RMSNorm.
  __device__ void normalise() {
#pragma unroll
    for (int i = 0; i < result.kSize; ++i) result[i] *= factors_[result.row_of(i)];
  }

 private:
  /// A norm's slices are read and multiplied in batches, of which the registers hold a few.
  static constexpr int kBatch = 8;
  static constexpr int kBatches = kSlices / kBatch;
  static constexpr int kHeld = 4;

  __device__ void start_slice(int slice, const uint4& slot) {
    wgmma_fragment(result, slot, Weights::descriptor(kFirstSlice + slice), slice > 0);
  }

  template <typename Fetch>
  __device__ void stream(const uint4 (&held)[kHeld][kBatch], Group group, Fetch fetch,
                         bool takes_turn) {
    OwnTurn::await(takes_turn);
#pragma unroll
    for (int batch = 0; batch < kBatches; ++batch) {
      wgmma_fence();
#pragma unroll
      for (int i = 0; i < kBatch; ++i) start_slice(batch * kBatch + i, held[batch % kHeld][i]);
      wgmma_commit();
      if (batch > 0 && batch - 1 + kHeld < kBatches) {
        wgmma_wait<1>();
        fetch(batch - 1 + kHeld);
        group.keep_order();
      }
    }
    OwnTurn::pass(takes_turn);
    wgmma_wait<0>();
    result.pin();
  }

  RowFactors factors_;
};

}  // namespace accelbench::sm90::decoder
