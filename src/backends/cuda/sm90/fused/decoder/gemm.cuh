#pragma once

#include "backends/cuda/sm90/fused/decoder/producer.cuh"
#include "backends/cuda/sm90/fused/decoder/workspace.cuh"

namespace accelbench::sm90::decoder {

/// How much of a GEMM's K a warp group takes.
enum class KRange { all, first_half, second_half };

/// The helper's results of one GEMM, as its threads hold them.
struct HalfResult {
  uint4 chunks[8][kSlots];
  float2 squares[kSlots];
};

/// Slices of activations, straight from the L2 cache, times a block's share of a matrix.
template <Design kDesign, Matrix kMatrix, KRange kRange = KRange::all>
class Gemm {
  using Weights = Place<kDesign.part_keys, kMatrix>;
  static constexpr int kColumns = Weights::kShare.rows;
  static constexpr int kAllSlices = Weights::kShare.panels * kPanelSlices;
  static constexpr int kSlices = kRange == KRange::all ? kAllSlices : kAllSlices / 2;
  static constexpr int kFirstSlice = kRange == KRange::second_half ? kSlices : 0;
  static constexpr bool kNormalise = kMatrix == kQkvWeights || kMatrix == kGateUpWeights;

 public:
  Accumulator<kColumns> result;

  /// `scales` is where an adaptive norm's are in shared memory, once the warp group has met.
  __device__ explicit Gemm(Group group, uint32_t scales = 0)
      : group_(group), scales_(scales + kFirstSlice * kMmaKBytes + lane() / 8 * 16) {}

  /// Of slices that have all come.
  __device__ void compute(const uint4 (&slots)[kSlices]) {
    wgmma_fence();
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice) start_slice(slice, slots[slice]);
    wgmma_commit();
    wgmma_wait<0>();
    result.pin();
  }

  /// Of many slices, each thread awaits one slot as a sample. A blank that slips through makes its
  /// row NaN, and then the GEMM is done again, after a wait for every slot.
  __device__ void compute(const Slice* x, ThreadSlot thread) {
    x += kFirstSlice;
    if constexpr (kSlices <= 2 * kBatch) {
      uint4 slots[kSlices] = {};
      gather(slots, [&](int slice) -> const uint4& { return x[slice][thread.read_from]; });
      return compute(slots);
    }
    wait_for_slot(x[thread.own % kSlices][thread.read_from]);
    group_.any(false);
#pragma unroll 1
    for (bool all_came = false;; all_came = true) {
      stream(x, thread);
      if (!group_.any(!all_came && (isnan(result[0]) || isnan(result[2])))) return;
#pragma unroll 1
      for (int slice = 0; slice < kSlices; ++slice) wait_for_slot(x[slice][thread.read_from]);
      __syncwarp();
    }
  }

  __device__ void send(HalfResult& half) const {
#pragma unroll
    for (int chunk = 0; chunk < result.kChunks; ++chunk)
      half.chunks[chunk][Group::thread()] = result.bits_of(chunk);
    if constexpr (kNormalise) half.squares[Group::thread()] = {squares_[0], squares_[1]};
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
    if constexpr (kNormalise) {
      squares_[0] += half.squares[Group::thread()].x;
      squares_[1] += half.squares[Group::thread()].y;
    }
  }

  /// Makes the result that of rows that had been through RMSNorm.
  __device__ void normalise(float epsilon) {
    static_assert(kNormalise);
#pragma unroll
    for (float& row : squares_)
      row = inverse_rms(quad_sum(row) / (kAllSlices * kSliceColumns), epsilon);
#pragma unroll
    for (int i = 0; i < result.kSize; ++i) result[i] *= squares_[result.row_of(i)];
  }

 private:
  /// Slices are read and multiplied in batches, of which the registers hold a few.
  static constexpr int kBatch = 8;
  static constexpr int kBatches = kSlices / kBatch;
  static constexpr int kHeld = kBatches < 4 ? kBatches : 4;

  __device__ void start_slice(int slice, const uint4& slot) {
    wgmma_fragment(result, slot, Weights::descriptor(kFirstSlice + slice), slice > 0);
  }

  __device__ void stream(const Slice* x, ThreadSlot thread) {
    uint4 held[kHeld][kBatch];
    const auto fetch = [&](int batch) {
#pragma unroll
      for (int i = 0; i < kBatch; ++i)
        held[batch % kHeld][i] = read(x[batch * kBatch + i][thread.read_from]);
    };
#pragma unroll
    for (int batch = 0; batch < kHeld; ++batch) fetch(batch);
    group_.keep_order();
    squares_[0] = squares_[1] = 0;
#pragma unroll
    for (int batch = 0; batch < kBatches; ++batch) {
      if constexpr (kNormalise) add_squares(held[batch % kHeld]);
      if constexpr (kNormalise && kDesign.adaptive) apply_gain(batch, held[batch % kHeld]);
      wgmma_fence();
#pragma unroll
      for (int i = 0; i < kBatch; ++i) start_slice(batch * kBatch + i, held[batch % kHeld][i]);
      wgmma_commit();
      if (batch > 0 && batch - 1 + kHeld < kBatches) {
        wgmma_wait<1>();
        fetch(batch - 1 + kHeld);
        group_.keep_order();
      }
    }
    wgmma_wait<0>();
    result.pin();
  }

  __device__ void add_squares(uint4 (&slots)[kBatch]) {
#pragma unroll
    for (int i = 0; i < kBatch; i += 2) {
      squares_[0] += sum_of_squares(slots[i].x, slots[i].z, slots[i + 1].x, slots[i + 1].z);
      squares_[1] += sum_of_squares(slots[i].y, slots[i].w, slots[i + 1].y, slots[i + 1].w);
    }
    // This changes nothing, but keeps the assembler from leaving the squares until the end.
    constexpr uint32_t kSign = 0x80000000;
    slots[0].x |= __float_as_uint(squares_[0]) & kSign;
    slots[0].y |= __float_as_uint(squares_[1]) & kSign;
  }

  __device__ void apply_gain(int batch, uint4 (&slots)[kBatch]) const {
#pragma unroll
    for (int i = 0; i < kBatch; i += 2) {
      uint32_t scales[4];
      load_matrices(scales_ + (batch * kBatch + i) * kMmaKBytes, scales);
#pragma unroll
      for (int j = 0; j < 2; ++j) {
        const auto scaled = [&](uint32_t pair, int half) {
          return fma_pairs(pair, scales[2 * j + half], pair);
        };
        uint4& slot = slots[i + j];
        slot = {scaled(slot.x, 0), scaled(slot.y, 0), scaled(slot.z, 1), scaled(slot.w, 1)};
      }
    }
  }

  Group group_;
  uint32_t scales_;
  float squares_[2];
};

}  // namespace accelbench::sm90::decoder
