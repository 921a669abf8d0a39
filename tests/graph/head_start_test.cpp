// Two handles on the CPU stand in for the parts of a card: their streams run side by side.

#include "graph/head_start.hpp"

#include "device/backend.hpp"
#include "device/loader.hpp"
#include "device/stream.hpp"
#include "models/pi0/policy.hpp"
#include "support/messages.hpp"

namespace accelbench::pi0 {
namespace {

class Pi0HeadStart : public testing::TestWithParam<Variant> {};

TEST_P(Pi0HeadStart, GivesTheSameActionsWithAnyNumberOfLayers) {
  const auto backend = load_backend("cpu");
  const auto device = backend->open(0);
  const PinnedObservation input(
      *device,
      Observation::blank(1, 1, 5, 4, 0, 0, GetParam()).synthetic(0, 0, kTinySizes.vocabulary));
  const CallShape shape = input.observation.call_shape(1);
  const LoadedModel loaded(device.get(), kTinySizes, shape, DType::bf16, {.formula = true});
  Policy policy(*device, loaded, Path::fast);
  const graph::Graph& graph = policy.graph();
  Stream& stream = policy.stream();
  const auto actions_after = [&](const std::function<void()>& enqueue) {
    policy.poison();
    policy.upload(input);
    policy.enqueue(graph.stage(Model::kVision));
    enqueue();
    return read_floats(stream, graph.named("actions", 1).place, DType::fp32, shape.action_values());
  };
  const std::vector<float> in_order = actions_after(
      [&] { policy.enqueue({graph.stage(Model::kPrefix).first, graph.nodes.size()}); });

  const graph::SideBySide both(graph, Model::kExpert, {backend->open(0), backend->open(0)});
  ASSERT_EQ(both.layers(), 2U);
  for (size_t layers = 1; layers <= both.layers(); ++layers) {
    const std::vector<float> side_by_side = actions_after([&] {
      both.enqueue(stream, layers);
      policy.enqueue({both.end_of(layers), graph.nodes.size()});
    });
    EXPECT_EQ(side_by_side, in_order) << layers << " layers";
  }
}

INSTANTIATE_TEST_SUITE_P(Variants, Pi0HeadStart, testing::Values(Variant::pi0, Variant::pi05),
                         [](const auto& each) { return variant_name(each.param); });

}  // namespace
}  // namespace accelbench::pi0
