#pragma once

// The results of attention's backward pass, and the fp32 sums that blocks add their parts to.

#include "backends/cuda/sm90/attention/backward_config.hpp"
#include "backends/cuda/sm90/ptx/global.cuh"
#include "backends/cuda/sm90/ptx/wgmma.cuh"

namespace accelbench::sm90 {

/// 64 queries or keys of one head.
struct HeadTile {
  int sample;
  int tile;
  int head;
};

/// `d_q`, `d_k` or `d_v`, which also gives the tiles of `q`, `k` or `v`.
struct Gradient {
  Bf16* values;
  /// A tile's lie as accumulators hold them, [part of the columns][warp][chunk][lane], so that a
  /// warp adds to one run of memory.
  uint4* sums;
  int64_t sample_stride;
  int rows;
  int heads;
  int head_size;
  float factor;

  /// TMA is slow to fill rows past a tensor's end, so the last tile overlaps the one before.
  __device__ int first_row(int tile) const { return min(tile * kMmaRows, max(rows - kMmaRows, 0)); }
  __device__ bool belongs_to(int tile, int row) const {
    return row >= tile * kMmaRows && row < rows;
  }
  __device__ int tiles() const { return ceil_div(rows, kMmaRows); }
  __device__ int index_of(const HeadTile& at) const {
    return (at.sample * tiles() + at.tile) * heads + at.head;
  }
  __device__ HeadTile tile_at(int index) const {
    return {index / heads / tiles(), index / heads % tiles(), index % heads};
  }
  __device__ int64_t offset_of(const HeadTile& at, int row) const {
    return at.sample * sample_stride + (int64_t{row} * heads + at.head) * head_size;
  }

  /// Where this warp's start. Warps are counted through the parts of the columns.
  template <int kColumns, int kParts>
  __device__ uint4* sums_of(int index, int warp) const {
    constexpr int kOfWarp = Accumulator<kColumns>::kChunks * kWarpSize;
    return sums + (int64_t{index} * kParts * kWarpsPerGroup + warp) * kOfWarp;
  }

  /// By a warp group.
  template <int kColumns>
  __device__ void store(const Accumulator<kColumns>& tile, const HeadTile& at, int part) const {
    const int upper = first_row(at.tile) + upper_row_of(thread_index() % kWarpGroupSize);
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      store_row(tile, row, factor, values + offset_of(at, upper + 8 * row) + part * kColumns,
                belongs_to(at.tile, upper + 8 * row) ? head_size - part * kColumns : 0);
    }
  }
};

template <int kColumns>
__device__ void add_by_atomics(uint4* warp_sums, const Accumulator<kColumns>& part) {
  uint4* own = warp_sums + lane();
#pragma unroll
  for (int chunk = 0; chunk < part.kChunks; ++chunk)
    add_floats(own + chunk * kWarpSize, part.bits_of(chunk));
}

/// What the gradient of a tile's softmax needs beside the scores, for each query.
struct alignas(16) TileStats {
  /// In an order that gives a thread its four of each sixteen columns in one load.
  struct Column {
    float values[kMmaRows];

    __device__ float& operator[](int query) {
      return values[query / 16 * 16 + query % 8 / 2 * 4 + query / 8 % 2 * 2 + query % 2];
    }
    /// For value `i` of an accumulator whose columns are the queries.
    __device__ float of_value(int i) const {
      const auto four = reinterpret_cast<const Packet<float>*>(values)[i / 8 * 4 + lane() % 4];
      return four[i / 4 % 2 * 2 + i % 2];
    }
  };

  /// To base 2. Infinite for a row that is not the tile's own, which so gets no weight.
  Column lse;
  /// `o · d_o`
  Column delta;
};
static_assert(sizeof(TileStats) == kTileStatsBytes);

}  // namespace accelbench::sm90
