#pragma once

// Attention to all the keys, from the output and the log-sum-exp (LSE) of each part of them.

#include "backends/gpu/packet.cuh"

namespace accelbench::gpu {

using MergePacket = Packet<Bf16, 4>;

struct Merged {
  MergePacket output;
  float lse;
};

template <int kMostParts>
__device__ Merged merge_parts(int count, const MergePacket* parts, int part_stride,
                              const float* part_lses, int lse_stride) {
  // All the loads start before any is used. Past the last part they repeat it.
  MergePacket outputs[kMostParts];
  float lses[kMostParts];
  float largest = -INFINITY;
#pragma unroll
  for (int i = 0; i < kMostParts; ++i) {
    outputs[i] = parts[min(i, count - 1) * part_stride];
    lses[i] = part_lses[min(i, count - 1) * lse_stride];
    largest = fmaxf(largest, lses[i]);
  }
  float denominator = 0;
  float sums[MergePacket::kSize] = {};
#pragma unroll
  for (int i = 0; i < kMostParts; ++i) {
    const float weight = i < count ? __expf(lses[i] - largest) : 0;
    denominator += weight;
#pragma unroll
    for (int j = 0; j < MergePacket::kSize; ++j) sums[j] += weight * outputs[i][j];
  }
  const float factor = 1 / denominator;
  return {MergePacket::of([&](int j) { return sums[j] * factor; }), largest + logf(denominator)};
}

}  // namespace accelbench::gpu
