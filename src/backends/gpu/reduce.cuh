#pragma once

#include "gpu_platform.cuh"

namespace accelbench::gpu {

constexpr int kMostThreads = 1024;

template <typename Combine>
__device__ float warp_reduce(float value, Combine combine) {
#pragma unroll
  for (int lanes = kWarpSize / 2; lanes > 0; lanes /= 2)
    value = combine(value, shuffle_xor(value, lanes));
  return value;
}

__device__ inline float warp_sum(float value) {
  return warp_reduce(value, [](float a, float b) { return a + b; });
}

/// Combines each of the values over the block's x dimension, for every thread; combining with
/// `neutral` must change nothing. Either that dimension is one warp, or it is the whole block. A
/// block that calls it again must synchronise between.
template <int kCount, typename Combine>
__device__ void row_reduce(float (&values)[kCount], Combine combine, float neutral = 0) {
  __shared__ float of_warp[kCount][kMostThreads / kWarpSize];
#pragma unroll
  for (int i = 0; i < kCount; ++i) values[i] = warp_reduce(values[i], combine);
  if (blockDim.x == kWarpSize) return;

#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if (lane() == 0) of_warp[i][threadIdx.x / kWarpSize] = values[i];
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kCount; ++i)
    values[i] = warp_reduce(
        lane() < static_cast<int>(blockDim.x) / kWarpSize ? of_warp[i][lane()] : neutral, combine);
}

template <int kCount>
__device__ void row_sums(float (&values)[kCount]) {
  row_reduce(values, [](float a, float b) { return a + b; });
}

}  // namespace accelbench::gpu
