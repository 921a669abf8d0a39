#pragma once

// How the GEMV is configured for a Linear op. This needs no CUDA.

#include <algorithm>
#include <string>
#include <vector>

#include "backends/cuda/sm90/limits.hpp"
#include "ops/linear.hpp"

namespace accelbench::sm90 {

constexpr int kMostGemvTokens = 8;
/// The pairs of features in a tile.
constexpr int kTilePairs = 8;
/// The consumers, each with a panel of a step.
constexpr int kGemvWarps = 8;

inline int gemv_tiles(const ops::Linear& op) { return static_cast<int>(op.n / 2 / kTilePairs); }
/// Of a tile.
inline int gemv_steps(const ops::Linear& op) {
  return static_cast<int>(ceil_div<int64_t>(op.k * size_of(op.dtype), kGemvWarps * kSwizzleBytes));
}

struct GemvConfig {
  /// A block takes so many tiles.
  int turns;
  /// It has no split-K among blocks.
  static constexpr int splits = 1;
};

inline std::string describe(const GemvConfig& config) {
  return "GEMV, " + std::to_string(config.turns) + " tiles a block";
}

/// For an op that `gpu::has_fused_epilogue`. None unless its rows are whole panels.
inline std::vector<GemvConfig> gemv_configs(const ops::Linear& op, int multiprocessors) {
  if (op.m > kMostGemvTokens || op.x_dtype() != DType::bf16 ||
      op.k * size_of(op.dtype) % kSwizzleBytes != 0)
    return {};
  std::vector<GemvConfig> configs;
  // Two blocks fit on a multiprocessor. With fewer, some may get two while others get none.
  for (const int64_t blocks_each : {2, 1, 4, 8, 16}) {
    const auto turns =
        static_cast<int>(ceil_div(op.n / 2 / kTilePairs, blocks_each * multiprocessors));
    if (std::ranges::count(configs, turns, &GemvConfig::turns) == 0) configs.push_back({turns});
  }
  return configs;
}

void enqueue(const ops::Linear& op, const GemvConfig& config, const gpu::Call& call);

}  // namespace accelbench::sm90
