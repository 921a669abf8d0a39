#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "backends/gpu/runtime/memory.hpp"
#include "ops/attention.hpp"

// The vendors' attention has only a causal mask of its own. For others it adds a matrix of 0 and
// -infinity to the scores.
namespace accelbench::gpu {

inline bool needs_bias(const ops::Attention& op) {
  return op.mask == ops::Mask::prefix || op.mask == ops::Mask::two_blocks;
}

/// `[queries, keys]` in bf16.
inline std::unique_ptr<GpuBuffer> mask_as_bias(const ops::Attention& op, int device) {
  std::vector<uint16_t> bias(op.queries * op.keys, to_bf16(-INFINITY));
  for (int64_t query = 0; query < op.queries; ++query)
    std::fill_n(&bias[query * op.keys], op.visible_keys(query), 0);
  const size_t bytes = bias.size() * sizeof(uint16_t);
  auto buffer = std::make_unique<GpuBuffer>(device, static_cast<int64_t>(bytes));
  check(GPU(Memcpy)(buffer->data(), bias.data(), bytes, GPU(MemcpyHostToDevice)),
        "uploading a mask");
  check(GPU(StreamSynchronize)(nullptr), "uploading a mask");
  return buffer;
}

}  // namespace accelbench::gpu
