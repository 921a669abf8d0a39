#pragma once

#include "backends/gpu/kernels.hpp"
#include "backends/gpu/packet.cuh"
#include "backends/gpu/reduce.cuh"

// One number from a whole grid: each block leaves its share in the workspace, and a second kernel
// combines the shares in a fixed order.
namespace accelbench::gpu {

struct Add {
  static constexpr float kStart = 0;
  __device__ float operator()(float a, float b) const { return a + b; }
};

struct Larger {
  static constexpr float kStart = ops::Reduce::kFloor;
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

template <typename P>
__device__ float largest_in(const P& packet) {
  float largest = 0;
#pragma unroll
  for (int i = 0; i < P::kSize; ++i) largest = fmaxf(largest, fabsf(packet[i]));
  return largest;
}

/// Every thread of the block calls it. It does nothing if `shares` is null.
template <typename Combine>
__device__ void leave_share(float value, float* shares) {
  if (shares == nullptr) return;
  float values[1] = {value};
  row_reduce(values, Combine{});
  if (threadIdx.x == 0) shares[blockIdx.x] = values[0];
}

inline float* shares_of(const Call& call, bool wanted = true) {
  return wanted ? reinterpret_cast<float*>(call.workspace) : nullptr;
}

/// Does nothing if `shares` is null.
template <typename Combine>
void combine_shares(const Call& call, const float* shares, int64_t count, int result_slot);

}  // namespace accelbench::gpu
