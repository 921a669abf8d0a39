#pragma once

// How the gated layer of a batch's decode step is configured. This needs no CUDA.

#include <string>
#include <vector>

#include "backends/cuda/sm90/gemm/gemv.hpp"

namespace accelbench::sm90 {

/// The pairs of features in a tile, for each kernel that is compiled.
constexpr int kBatchPairs[] = {64, 112, 144};
constexpr int kMostBatchStages = 8;

struct GatedBatchConfig {
  int pairs;
  int stages;
  /// It has no split-K.
  static constexpr int splits = 1;

  static constexpr int stage_bytes(int pairs) { return (2 * pairs + kMmaRows) * kSwizzleBytes; }
};

inline std::string describe(const GatedBatchConfig& config) {
  return "gated batch, " + std::to_string(config.pairs) + " pairs, " +
         std::to_string(config.stages) + " stages";
}

/// Those whose tiles fill most of the card in one wave.
inline std::vector<GatedBatchConfig> gated_batch_configs(const ops::Linear& op,
                                                         int multiprocessors) {
  const ops::Linear known{.m = op.m,
                          .n = op.n,
                          .k = op.k,
                          .normalise = op.normalise,
                          .epsilon = op.epsilon,
                          .activation = op.activation,
                          .gated = true};
  if (op != known || op.m <= kMostGemvTokens || op.m > kMmaRows || op.n % 32 != 0 || op.k % 8 != 0)
    return {};
  std::vector<GatedBatchConfig> configs;
  for (const int pairs : kBatchPairs) {
    const int64_t tiles = ceil_div<int64_t>(op.n / 2, pairs);
    if (tiles > multiprocessors || 8 * tiles < 7 * multiprocessors) continue;
    // The smaller size leaves room for a block of a neighbouring kernel.
    for (const int bytes : {kMostSharedBytes, 146 * 1024}) {
      configs.push_back(
          {pairs, std::min((bytes - kTileAlignment) / GatedBatchConfig::stage_bytes(pairs),
                           kMostBatchStages)});
    }
  }
  return configs;
}

void enqueue(const ops::Linear& op, const GatedBatchConfig& config, const gpu::Call& call);

}  // namespace accelbench::sm90
