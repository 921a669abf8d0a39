#pragma once

#include "backends/cuda/sm90/fused/decoder/producer.cuh"
#include "backends/cuda/sm90/fused/decoder/workspace.cuh"

namespace accelbench::sm90::decoder {

/// How much of a GEMM's K a warp group takes.
enum class KRange { all, first_half, second_half };

/// One GEMM's results over parts of K, as the threads of the helper or of a narrow tile hold them.
struct PartialResults {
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

  /// For a tile whose tokens are all the first warp's. A `wgmma` would keep the tensor cores from
  /// the other tile for as long as a full one does, so the warps share out K on `mma.sync`.
  __device__ void compute_narrow(const Slice* x, const Tile& tile, PartialResults& partials) {
    constexpr int kEach = kSlices / kWarpsPerGroup;
    const int first = uniform(Group::thread() / kWarpSize) * kEach;
    const auto slot = [&](int i) -> const uint4& {
      return x[first + i][min(lane(), tile.last_slot)];
    };
    wait_for_slot(slot(lane() % kEach));
    uint4 slots[kEach] = {};
    gather(slots, slot);
    // Also for the scales, and so that the last GEMM's partial results have been read.
    group_.keep_order();
    squares_[0] = squares_[1] = 0;
    if constexpr (kNormalise) add_squares(slots);
    if constexpr (kNormalise && kDesign.adaptive) apply_gain(first, slots);
    gpu::TileAccumulator sums[kColumns / gpu::kTileSide] = {};
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
#pragma unroll
      for (int j = 0; j < kColumns / gpu::kTileSide; ++j)
        gpu::mma(sums[j], {{slots[i].x, slots[i].y, slots[i].z, slots[i].w}},
                 Weights::right_tile(first + i, j));
    }
#pragma unroll
    for (int i = 0; i < result.kSize; ++i) result[i] = sums[i / 8].values[i % 8];
    if (first > 0) store(partials);
    group_.keep_order();
    if (first > 0) return;
#pragma unroll
    for (int warp = 1; warp < kWarpsPerGroup; ++warp) add(partials, warp * kWarpSize + lane());
  }

  __device__ void send(PartialResults& half) const {
    store(half);
    Group::announce(Group::kHalfDone);
  }

  __device__ void add_received(const PartialResults& half) {
    Group::await(Group::kHalfDone);
    add(half, Group::thread());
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

  __device__ void store(PartialResults& to) const {
#pragma unroll
    for (int chunk = 0; chunk < result.kChunks; ++chunk)
      to.chunks[chunk][Group::thread()] = result.bits_of(chunk);
    if constexpr (kNormalise) to.squares[Group::thread()] = {squares_[0], squares_[1]};
  }

  __device__ void add(const PartialResults& from, int thread) {
#pragma unroll
    for (int chunk = 0; chunk < result.kChunks; ++chunk) {
      const uint4 words = from.chunks[chunk][thread];
#pragma unroll
      for (int i = 0; i < 4; ++i) result[4 * chunk + i] += __uint_as_float(word_of(words, i));
    }
    if constexpr (kNormalise) {
      squares_[0] += from.squares[thread].x;
      squares_[1] += from.squares[thread].y;
    }
  }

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
      if constexpr (kNormalise && kDesign.adaptive) apply_gain(batch * kBatch, held[batch % kHeld]);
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

  template <int kCount>
  __device__ void add_squares(uint4 (&slots)[kCount]) {
#pragma unroll
    for (int i = 0; i < kCount; i += 2) {
      squares_[0] += sum_of_squares(slots[i].x, slots[i].z, slots[i + 1].x, slots[i + 1].z);
      squares_[1] += sum_of_squares(slots[i].y, slots[i].w, slots[i + 1].y, slots[i + 1].w);
    }
    // This changes nothing, but keeps the assembler from leaving the squares until the end.
    constexpr uint32_t kSign = 0x80000000;
    slots[0].x |= __float_as_uint(squares_[0]) & kSign;
    slots[0].y |= __float_as_uint(squares_[1]) & kSign;
  }

  template <int kCount>
  __device__ void apply_gain(int first_slice, uint4 (&slots)[kCount]) const {
#pragma unroll
    for (int i = 0; i < kCount; i += 2) {
      uint32_t scales[4];
      load_matrices(scales_ + (first_slice + i) * kMmaKBytes, scales);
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
