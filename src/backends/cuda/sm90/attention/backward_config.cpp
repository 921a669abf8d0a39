#include "backends/cuda/sm90/attention/backward_config.hpp"

#include <fmt/core.h>

namespace accelbench::sm90 {

BackwardWorkspace::BackwardWorkspace(const ops::Attention& op, const BackwardConfig& config)
    : query_tiles(op.batch * op.heads * ceil_div<int64_t>(op.queries, kMmaRows)),
      key_tiles(config.splits > 1 ? op.batch * op.kv_heads * ceil_div<int64_t>(op.keys, kMmaRows)
                                  : 0),
      tile_bytes(config.shape.column_parts() * config.shape.sum_bytes()) {}

std::string describe(const BackwardConfig& config) {
  const BackwardShape& shape = config.shape;
  return fmt::format("{}x{}, {} splits, {} stages, heads for {} waves, d_q by {}", shape.head_size,
                     shape.key_tiles() * kMmaRows, config.splits, shape.stages,
                     config.waves_at_once, shape.staged ? "TMA" : "atomics");
}

std::vector<BackwardConfig> configs_for(const ops::AttentionBackward& backward,
                                        int multiprocessors) {
  const ops::Attention& op = backward.forward;
  const auto* narrowest =
      std::ranges::lower_bound(kBackwardShapes, op.head_size, {}, &BackwardShape::head_size);
  // TMA needs rows that start on 16 bytes. No panel may lie wholly outside the head.
  if (op.dtype != DType::bf16 || op.head_size % 8 != 0 || narrowest == std::end(kBackwardShapes) ||
      narrowest->head_size - op.head_size >= kSwizzleBytes / 2)
    return {};

  const auto splits_for = [&](int waves) {
    return gpu::KeySchedule::most_splits(op, narrowest->key_tiles() * kMmaRows, kMmaRows,
                                         waves * multiprocessors);
  };
  // Under a mask, or when the last wave is thin, more and shorter blocks end closer together.
  std::vector<int> all_splits{splits_for(1), splits_for(2), splits_for(3), splits_for(4),
                              (splits_for(1) + 1) / 2};
  std::vector<BackwardConfig> configs;
  for (auto splits = all_splits.begin(); splits != all_splits.end(); ++splits) {
    if (std::find(all_splits.begin(), splits, *splits) != splits) continue;
    for (const BackwardShape& shape : kBackwardShapes) {
      if (shape.head_size != narrowest->head_size) continue;
      const BackwardConfig config{shape, *splits, 2};
      configs.push_back(config);
      // With fewer blocks, all the heads are taken at once anyway.
      if (config.schedule(op, multiprocessors).blocks() > int64_t{3} * multiprocessors)
        configs.push_back({shape, *splits, 4});
    }
  }
  return configs;
}

}  // namespace accelbench::sm90
