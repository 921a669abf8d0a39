#pragma once

// How the GEMV is configured for a Linear op. This needs no CUDA.

#include <string>
#include <vector>

#include "backends/cuda/sm90/limits.hpp"
#include "ops/linear.hpp"

namespace accelbench::sm90 {

constexpr int kMostGemvTokens = 8;

struct GemvConfig {
  /// The next kernel may start when a block has so many steps left to ask for.
  int trigger_lead;
  /// The steps that a block prefetches into the L2 cache, after those that fill its stages.
  int prefetched;
  /// It has no split-K among blocks.
  static constexpr int splits = 1;
};

inline std::string describe(const GemvConfig& config) {
  return "GEMV, " + std::to_string(config.prefetched) + " steps prefetched, trigger " +
         std::to_string(config.trigger_lead) + " steps early";
}

/// For an op that `gpu::has_fused_epilogue`. None unless its rows are whole panels.
inline std::vector<GemvConfig> gemv_configs(const ops::Linear& op) {
  if (op.m > kMostGemvTokens || op.x_dtype() != DType::bf16 ||
      op.k * size_of(op.dtype) % kSwizzleBytes != 0)
    return {};
  return {{0, 0}, {3, 0}, {0, 4}, {3, 4}, {0, 10}, {3, 10}};
}

void enqueue(const ops::Linear& op, const GemvConfig& config, const gpu::Call& call);

}  // namespace accelbench::sm90
