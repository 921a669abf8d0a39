#pragma once

// What the kernel of token_layers.cu is given, and what its warps share.

#include "backends/cuda/sm90/gemm/gemv.cuh"
#include "backends/cuda/sm90/generation/token_layers.hpp"
#include "backends/cuda/sm90/ptx/counter.cuh"
#include "backends/gpu/linear_epilogue.cuh"
#include "backends/gpu/paged_attention.cuh"

namespace accelbench::sm90::token_layers {

/// Of a layer.
constexpr int kLinears = kNodes - 1;
constexpr int kStageBytes = 2 * HalfTile::kBytes;
constexpr int kMostStages = 12;
/// Teams of consumers take the stages in turn, so that one computes while the other waits.
constexpr int kTeams = 2;
constexpr int kTeamWarps = kGemvWarps / kTeams;
/// The epilogue takes so many tiles at once: a quad has one pair of each.
constexpr int kTilesAtOnce = 4;

/// What a Linear op has in common with those of the other layers.
struct Shape {
  int tiles;
  int steps;
  /// Those that have tiles: the fewest that finish in the fewest turns.
  int blocks;
  int pairs;
  int k;
};

struct alignas(16) LinearCall {
  gpu::Epilogue epilogue;
  const Bf16* x;
};

struct alignas(16) AttentionCall {
  /// Its outputs are the splits'.
  gpu::PagedProblem<Bf16> paged;
  Bf16* o;
};

struct Problem {
  // For each Linear op.
  const CUtensorMap* weights;
  const LinearCall* linear_calls;
  /// The blocks that have written their results.
  Counter* linear_done;

  // For each layer.
  const AttentionCall* attention_calls;
  /// The groups of heads that have been merged.
  Counter* attention_done;
  /// For each of its groups.
  Counter* splits_done;

  Shape shapes[kLinears];
  int layers;
  int groups;
  int splits;
  int stages;

  __device__ int linears() const { return layers * kLinears; }
  __device__ const Shape& shape_of(int linear) const { return shapes[linear % kLinears]; }
};

struct Shared {
  PipelineBarriers<kMostStages> stages;
  /// A Linear op's input has come.
  Barrier input_full;
  Barrier sums_full;
  Barrier sums_empty;
  bool merges;
};

/// After the stages.
struct Scratch {
  float2 sums[kGemvWarps][kWarpSize];
  /// This op's and the next's.
  LinearCall linear_calls[2];
  AttentionCall attention_call;

  /// A Linear op's input, or attention's shared memory. The two never run together.
  template <typename T>
  __device__ T* rest() {
    return reinterpret_cast<T*>(this + 1);
  }
};

__device__ inline int block() { return static_cast<int>(blockIdx.y); }

/// By a warp.
template <typename T>
__device__ void start_copying(T& to, const T& from) {
  static_assert(sizeof(T) <= kWarpSize * sizeof(uint4));
  if (lane() * sizeof(uint4) >= sizeof(T)) return;
  gpu::start_copy(reinterpret_cast<uint4*>(&to) + lane(),
                  reinterpret_cast<const uint4*>(&from) + lane(), true);
}

__device__ inline void finish_warps_copies() {
  asm volatile("cp.async.wait_all;" ::: "memory");
  __syncwarp();
}

}  // namespace accelbench::sm90::token_layers
