#pragma once

// Which features a tile holds. No tile reaches past the weights: the last overlaps the one before,
// and leaves the features that they share to it.

#include "backends/cuda/hopper/linear_problem.cuh"

namespace accelbench::hopper::rows {

/// The columns of a product come in chunks of this many.
constexpr int kChunk = 8;

template <int kCount>
struct OneRun {
  using Maps = LinearMaps;
  static constexpr int kFeatures = kCount;

  __device__ static int first_own() { return static_cast<int>(blockIdx.z) * kFeatures; }
  __device__ static int first_feature(const LinearProblem& p) {
    return min(first_own(), p.n - kFeatures);
  }
  /// The feature at a place in the order of the tiles.
  __device__ static int feature_at(const LinearProblem& /*p*/, int place) { return place; }

  __device__ static const CUtensorMap& usual_map(const Maps& maps) { return maps.w; }
  __device__ static void load(std::byte* tile, const Maps& maps, Barrier& done,
                              const LinearProblem& /*p*/, int depth, int first) {
    load_tile(tile, maps.w, done, depth, first);
  }

  static Maps maps_of(const ops::Linear& op, const Tiling& tiling, const gpu::Call& call) {
    return {map_tokens(op, tiling, call),
            map_tensor(call.operands[ops::Linear::kW], op.dtype,
                       {{op.k, 1, kTileRowBytes / 2}, {op.n, op.k, kCount}})};
  }
};

/// A chunk of a head's first half, then its partners in the rotation, and so on through the heads.
template <int kCount>
struct Partners : OneRun<kCount> {
  /// A chunk and its partners.
  static constexpr int kGroup = 2 * kChunk;

  struct Maps {
    CUtensorMap x;
    /// For copies of one group, of two, and so on.
    CUtensorMap w[kCount / kGroup];
  };

  __device__ static int feature_at(const LinearProblem& p, int place) {
    const int head_size = 2 * p.pair_distance;
    const int chunk = place % head_size / kChunk;
    return place / head_size * head_size + chunk / 2 * kChunk + chunk % 2 * p.pair_distance;
  }

  __device__ static const CUtensorMap& usual_map(const Maps& maps) {
    return maps.w[kCount / kGroup - 1];
  }
  /// A tile may run on into the next head, which takes a second copy.
  __device__ static void load(std::byte* tile, const Maps& maps, Barrier& done,
                              const LinearProblem& p, int depth, int first) {
    constexpr int kGroups = kCount / kGroup;
    const int of_head = p.pair_distance / kChunk;
    const int head = first / kGroup / of_head;
    const int skipped = first / kGroup % of_head;
    const int groups = min(kGroups, of_head - skipped);
    load_tile(tile, maps.w[groups - 1], done, depth, 0, 0, 2 * head * of_head + skipped);
    if (groups < kGroups)
      load_tile(tile + groups * kGroup * kTileRowBytes, maps.w[kGroups - groups - 1], done, depth,
                0, 0, 2 * (head + 1) * of_head);
  }

  static Maps maps_of(const ops::Linear& op, const Tiling& tiling, const gpu::Call& call) {
    Maps maps{map_tokens(op, tiling, call)};
    const int64_t half = op.head_size / 2;
    for (int groups = 1; groups * kGroup <= kCount; ++groups) {
      maps.w[groups - 1] = map_tensor(call.operands[ops::Linear::kW], op.dtype,
                                      {{op.k, 1, kTileRowBytes / 2},
                                       {kChunk, op.k, kChunk},
                                       {2, half * op.k, 2},
                                       {(op.n - half) / kChunk, kChunk * op.k, groups}});
    }
    return maps;
  }
};

}  // namespace accelbench::hopper::rows
