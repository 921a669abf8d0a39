#pragma once

#include <string>
#include <vector>

#include "backends/cuda/sm90/limits.hpp"
#include "ops/grouped_gemm.hpp"

namespace accelbench::sm90 {

/// What one grouped GEMM kernel is compiled for: a block's largest tile.
struct GroupedShape {
  DType dtype;
  int features;
  int tokens;

  bool operator==(const GroupedShape&) const = default;
};

struct GroupedConfig {
  GroupedShape shape;
  /// One or two blocks with neighbouring features share their loads of the tokens.
  int multicast;
  /// It has no split-K.
  static constexpr int splits = 1;

  bool is_experimental() const { return multicast > 1; }
};

/// In fp8 a step's unscaled sums need registers too.
constexpr GroupedShape kGroupedShapes[] = {
    {DType::bf16, 256, 192}, {DType::fp8, 256, 128}, {DType::fp8, 128, 192}};

inline std::string describe(const GroupedConfig& config) {
  return "grouped " + std::to_string(config.shape.features) + "x" +
         std::to_string(config.shape.tokens) + (config.multicast > 1 ? ", multicast" : "");
}

/// None unless each half of the features is whole tiles, which then lie within a block of scales.
inline std::vector<GroupedConfig> configs_for(const ops::GroupedGemm& op, int /*multiprocessors*/) {
  std::vector<GroupedConfig> configs;
  for (const GroupedShape& shape : kGroupedShapes) {
    if (shape.dtype != op.dtype || op.parts > 0 || op.n % (2 * ops::kValuesPerScale) != 0) continue;
    configs.push_back({shape, 1});
    if (op.n / shape.features % 2 == 0) configs.push_back({shape, 2});
  }
  return configs;
}

void enqueue(const ops::GroupedGemm& op, const GroupedConfig& config, const gpu::Call& call);

}  // namespace accelbench::sm90
