#pragma once

// A stable counting sort, so that the same routes always give the same places. A block takes a tile
// of rows, and marks in a bitmap for each bin which of them go there: a row's rank in its bin is
// then the number of bits before its own.

#include <bit>

#include "backends/gpu/kernels.hpp"
#include "gpu_platform.cuh"

namespace accelbench::gpu {

/// Divides numbers from 0 to 2³¹ by a multiplication. A decoding step's dispatch is so short that
/// twenty divisions would double its time.
class Divisor {
 public:
  explicit Divisor(int value)
      : value_(value),
        shift_(31 + static_cast<int>(std::bit_width(static_cast<unsigned>(value - 1)))),
        factor_(static_cast<uint32_t>(ceil_div<uint64_t>(uint64_t{1} << shift_, value))) {}

  ACCELBENCH_SHARED int value() const { return value_; }
  __device__ int quotient(int of) const {
    return static_cast<int>(uint64_t{static_cast<uint32_t>(of)} * factor_ >> shift_);
  }
  __device__ int remainder(int of) const { return of - quotient(of) * value_; }

 private:
  int value_;
  int shift_;
  uint32_t factor_;
};

/// The first operands of every op of a hop, and what the host can work out for its kernels.
struct Routing {
  using Op = ops::RouteRows;

  ops::Hop hop;
  const std::byte* routes;
  const int32_t* row_count;
  ops::RowPlace* places;
  int32_t* counts;
  int bins = hop.bins();
  int64_t route_stride = hop.route_stride();
  Divisor topk{hop.format.topk};
  Divisor experts_per_bin{hop.format.by_expert ? 1 : hop.experts_each};
  Divisor bins_per_group{hop.bins_per_group()};
  /// What each group adds to the place.
  ops::RowPlace group_step = hop.place_of(hop.bins_per_group(), 0);

  Routing(const ops::Hop& of, const Call& call)
      : hop(of),
        routes(call.operands[Op::kRoutes]),
        row_count(call.operand<int32_t>(Op::kRowCount)),
        places(call.operand<ops::RowPlace>(Op::kPlaces)),
        counts(call.operand<int32_t>(Op::kCounts)) {}

  __device__ int rows() const { return hop.forwards ? *row_count : hop.rows; }
  __device__ const std::byte* route_of(int row) const { return routes + row * route_stride; }
  __device__ ops::RouteView route(int row) const { return {route_of(row), topk.value()}; }
  /// -1 if the expert is masked or elsewhere.
  __device__ int bin_of(int expert) const {
    const int bin = experts_per_bin.quotient(expert - hop.first_expert);
    return expert >= hop.first_expert && bin < bins ? bin : -1;
  }
  __device__ ops::RowPlace& place(int row, int slot) const {
    return places[row * topk.value() + slot];
  }
};

/// One tile's layout, in the block's dynamic shared memory. Every thread makes each call, in order.
class RouteTile {
 public:
  static constexpr int kRows = 128;
  static constexpr int kMostThreads = 1024;
  static int shared_bytes(const ops::Hop& hop) {
    return hop.bins() * static_cast<int>(sizeof(Bin));
  }

  /// It touches no operand, so it may precede the PDL wait.
  __device__ RouteTile(const Routing& routing, int tile)
      : routing_(routing), tile_(tile), bins_(reinterpret_cast<Bin*>(dynamic_shared_memory())) {
#pragma unroll 1
    for (int bin = thread(); bin < routing_.bins; bin += threads()) bins_[bin] = {};
    __syncthreads();
  }

  __device__ void mark() const {
    // A few at a time, so that their loads overlap.
    constexpr int kAtOnce = 4;
    const Divisor& topk = routing_.topk;
    const int slots = min(routing_.rows() - tile_ * kRows, kRows) * topk.value();
#pragma unroll 1
    for (int first = thread(); first < slots; first += kAtOnce * threads()) {
      int experts[kAtOnce];
#pragma unroll
      for (int j = 0; j < kAtOnce; ++j) {
        const int i = min(first + j * threads(), slots - 1);
        experts[j] = routing_.route(tile_ * kRows + topk.quotient(i)).expert(topk.remainder(i));
      }
#pragma unroll
      for (int j = 0; j < kAtOnce; ++j) {
        const int i = first + j * threads();
        const auto row = static_cast<unsigned>(topk.quotient(i));
        if (const int bin = routing_.bin_of(experts[j]); bin >= 0 && i < slots)
          atomicOr(&bins_[bin].bitmap[row / 32], 1U << row % 32);
      }
    }
    __syncthreads();
  }

  __device__ int rows_in(int bin) const { return rows_before(bin, kRows); }

  /// `tile_counts` is every tile's `rows_in`, as `[tiles, bins]`; a lone tile needs none. The first
  /// block stores the counts.
  __device__ void find_starts(const int32_t* tile_counts, int tiles) const {
    const int bins = routing_.bins;
    int each = 1;
    while (each * threads() < bins) each *= 2;
    const int end = min((thread() + 1) * each, bins);
    int own_rows = 0;
#pragma unroll 1
    for (int bin = thread() * each; bin < end; ++bin) {
      int in_earlier_tiles = 0;
      int in_all_tiles = tiles == 1 ? rows_in(bin) : 0;
#pragma unroll 16
      for (int tile = 0; tile < (tiles > 1 ? tiles : 0); ++tile) {
        const int rows = tile_counts[tile * bins + bin];
        in_earlier_tiles += tile < tile_ ? rows : 0;
        in_all_tiles += rows;
      }
      if (blockIdx.x == 0) routing_.counts[bin] = in_all_tiles;
      bins_[bin].in_earlier_tiles = in_earlier_tiles;
      bins_[bin].start = own_rows;
      own_rows += in_all_tiles;
    }
    const int start = sum_before(own_rows);
#pragma unroll 1
    for (int bin = thread() * each; bin < end; ++bin) bins_[bin].start += start;
    __syncthreads();
  }

  /// Any thread may ask, for a row of the tile. A bin of -1 gives no place.
  __device__ ops::RowPlace place_of(int bin, int row) const {
    if (bin < 0) return {-1, 0};
    const int group = routing_.bins_per_group.quotient(bin);
    const int before = bins_[bin].start - bins_[group * routing_.bins_per_group.value()].start +
                       bins_[bin].in_earlier_tiles + rows_before(bin, row - tile_ * kRows);
    return {group * routing_.group_step.target, group * routing_.group_step.row + before};
  }

 private:
  struct Bin {
    uint32_t bitmap[kRows / 32];
    /// The rows of earlier bins, in all tiles.
    int start;
    int in_earlier_tiles;
  };

  __device__ static int thread() { return static_cast<int>(threadIdx.x); }
  __device__ static int threads() { return static_cast<int>(blockDim.x); }

  __device__ int rows_before(int bin, int row) const {
    int rows = 0;
#pragma unroll
    for (int i = 0; i < kRows / 32; ++i) {
      const int bits = min(max(row - 32 * i, 0), 32);
      rows += __popc(bins_[bin].bitmap[i] & static_cast<uint32_t>((uint64_t{1} << bits) - 1));
    }
    return rows;
  }

  /// The sum of the values of the block's earlier threads.
  __device__ static int sum_before(int value) {
    __shared__ int of_warp[kMostThreads / kWarpSize];
    const auto through_own_lane = [](int sum) {
#pragma unroll
      for (int lanes = 1; lanes < kWarpSize; lanes *= 2) {
        const int earlier = shuffle(sum, max(lane() - lanes, 0));
        if (lane() >= lanes) sum += earlier;
      }
      return sum;
    };
    const int warp = thread() / kWarpSize;
    const int in_warp = through_own_lane(value);
    if (lane() == kWarpSize - 1) of_warp[warp] = in_warp;
    __syncthreads();
    return shuffle(through_own_lane(lane() < warp ? of_warp[lane()] : 0), kWarpSize - 1) + in_warp -
           value;
  }

  const Routing& routing_;
  int tile_;
  Bin* bins_;
};

}  // namespace accelbench::gpu
