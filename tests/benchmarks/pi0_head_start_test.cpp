// Two handles on the CPU stand in for the parts of a card: their streams run side by side.

#include "device/backend.hpp"
#include "device/floats.hpp"
#include "device/loader.hpp"
#include "models/pi0/policy.hpp"
#include "support/messages.hpp"

namespace accelbench::pi0 {
namespace {

TEST(Pi0HeadStart, GivesTheSameActionsWithAnyNumberOfLayers) {
  const auto backend = load_backend("cpu");
  const auto device = backend->open(0);
  const Weights weights(device.get(), kTinySizes, DType::bf16, synthetic_weights(0));
  const PinnedObservation input(
      *device, Observation::blank(1, 1, 5, 4, 0, 0).synthetic(0, 0, kTinySizes.vocabulary));
  const CallShape shape = input.observation.call_shape(1);
  Policy policy(*device, weights, shape, models::Path::fast);
  Stream& stream = policy.stream();
  const auto actions_after = [&](const std::function<void()>& enqueue) {
    policy.poison();
    policy.upload(input);
    policy.stages().vision.enqueue(stream);
    enqueue();
    return read_floats(stream, policy.activations().actions.back(), DType::fp32,
                       shape.action_values());
  };
  const std::vector<float> in_order = actions_after([&] {
    policy.stages().prefix.enqueue(stream);
    policy.stages().steps.front().enqueue(stream);
  });

  const Model model(weights, policy.activations(), shape);
  models::KernelSet kernels(*device, models::Path::fast);
  HeadStart head_start(model, kernels, {backend->open(0), backend->open(0)});
  ASSERT_GT(model.layers(), 2U);
  for (size_t layers = 1; layers < model.layers(); ++layers) {
    head_start.set_layers(layers);
    const std::vector<float> side_by_side = actions_after([&] {
      head_start.enqueue_prefix(stream);
      head_start.enqueue_rest_of_step(stream);
    });
    EXPECT_EQ(side_by_side, in_order) << layers << " layers";
  }
}

}  // namespace
}  // namespace accelbench::pi0
