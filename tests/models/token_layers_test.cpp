// Which layers of a decode step are one kernel on Hopper.

#include "backends/cuda/sm90/generation/token_layers.hpp"

#include <gtest/gtest.h>

#include "models/llama/generator.hpp"

namespace accelbench::llama {
namespace {

/// The step's first node is the embedding.
size_t fused_layers_of(const GenerationGraph& plan) {
  return sm90::token_layers::count_in(
      plan.graph.nodes_in(plan.graph.stage(GenerationGraph::kDecode)).subspan(1), 132);
}

TEST(TokenLayers, AreAllThoseOfOneSequenceOnOneRank) {
  for (const char* size : {"1b", "8b", "70b"}) {
    const Config config = Config::named(size);
    const auto fused = [&](DType precision, int64_t batch, int ranks) {
      const LoadedModel loaded(nullptr, config, precision, {}, {.size = ranks});
      return fused_layers_of({nullptr, loaded, {batch, 100, 8, config.layers}});
    };
    EXPECT_EQ(fused(DType::bf16, 1, 1), config.layers) << size;
    EXPECT_EQ(fused(DType::fp8, 1, 1), config.layers) << size;
    EXPECT_EQ(fused(DType::fp32, 1, 1), 0) << size;
    EXPECT_EQ(fused(DType::bf16, 2, 1), 0) << size;
    EXPECT_EQ(fused(DType::bf16, 1, 2), 0) << size;
  }
}

TEST(TokenLayers, LeaveWhatTheChecksReadUntilTheStepEnds) {
  const LoadedModel loaded(nullptr, Config::named("1b"), DType::bf16, {}, {});
  const GenerationGraph plan(nullptr, loaded, {1, 100, 8, 4});
  const graph::Range step = plan.graph.stage(GenerationGraph::kDecode);
  int seen = 0;
  for (const Probe& probe : plan.probes) {
    if (probe.node <= step.first) continue;
    EXPECT_TRUE(plan.graph.storages[probe.tensor.storage].lasts) << probe.layer;
    ++seen;
  }
  EXPECT_EQ(seen, 1 + 2 * 4 + 1);
}

}  // namespace
}  // namespace accelbench::llama
