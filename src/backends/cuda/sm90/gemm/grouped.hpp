#pragma once

#include <string>
#include <vector>

#include "backends/cuda/sm90/limits.hpp"
#include "ops/grouped_gemm.hpp"

namespace accelbench::sm90 {

/// What one grouped GEMM kernel is compiled for: a block's largest tile.
struct GroupedConfig {
  DType dtype;
  int features;
  int tokens;
  /// Then a thread has two tokens, and so two scales to read, but an MMA takes 64 tokens or none.
  /// So any past 128 go on N.
  bool tokens_on_m = false;
  /// It has no split-K.
  static constexpr int splits = 1;

  bool operator==(const GroupedConfig&) const = default;
};

/// In fp8 a step's unscaled sums need registers too.
constexpr GroupedConfig kGroupedConfigs[] = {
    {DType::bf16, 256, 208}, {DType::bf16, 256, 192},      {DType::fp8, 256, 128},
    {DType::fp8, 128, 192},  {DType::fp8, 256, 128, true}, {DType::fp8, 256, 160, true}};

inline std::string describe(const GroupedConfig& config) {
  return "grouped " + std::to_string(config.features) + "x" + std::to_string(config.tokens) +
         (config.tokens_on_m ? ", tokens on M" : "");
}

/// None unless each half of the features is whole tiles, which then lie within a block of scales.
inline std::vector<GroupedConfig> configs_for(const ops::GroupedGemm& op, int /*multiprocessors*/) {
  std::vector<GroupedConfig> configs;
  for (const GroupedConfig& config : kGroupedConfigs) {
    if (config.dtype == op.dtype && op.parts == 0 && op.n % (2 * ops::kValuesPerScale) == 0)
      configs.push_back(config);
  }
  return configs;
}

void enqueue(const ops::GroupedGemm& op, const GroupedConfig& config, const gpu::Call& call);

}  // namespace accelbench::sm90
