#include "backends/cuda/hopper/flow_step/chain.hpp"

#include "backends/cuda/hopper/flow_step/problem.hpp"
#include "backends/gpu/runtime/memory.hpp"
#include "backends/gpu/runtime/stream.hpp"

namespace accelbench::hopper::flow_step {
namespace {

using ops::EulerStep;
using ops::Linear;

enum Stage { kVelocity, kUpdate, kNextLayer, kStages };

/// The first row is the state's token, which has no action.
bool is_step(const std::vector<OpCall>& calls, const EulerStep& update, float epsilon) {
  const int64_t m = update.rows;
  const std::array<ops::Op, kStages> wanted{
      Linear{.m = m + 1,
             .n = kActions,
             .k = kWidth,
             .normalise = true,
             .epsilon = epsilon,
             .bias = true},
      EulerStep{DType::bf16, m, kActions, ops::Rows::within(m, m + 1, kActions), update.step},
      Linear{
          .m = m, .n = kWidth, .k = kActions, .bias = true, .activation = ops::Activation::silu}};
  return std::ranges::equal(calls, wanted, {}, &OpCall::op);
}

class FlowStepKernel final : public Kernel {
 public:
  explicit FlowStepKernel(const Problem& problem) : problem_(problem) {}

  void launch(Stream& stream, const Arguments& /*arguments*/) override {
    enqueue(problem_, gpu::queue_of(stream));
  }

  Fields implementation() const override { return {{"kernel", "native, Hopper (flow step)"}}; }

 private:
  Problem problem_;
};

}  // namespace

std::unique_ptr<Kernel> plan_chain(const std::vector<OpCall>& calls, const gpu::Card& card) {
  if (card.capability != 90 || card.portable_only || calls.size() != kStages) return nullptr;
  const auto* velocity = std::get_if<Linear>(&calls[kVelocity].op);
  const auto* update = std::get_if<EulerStep>(&calls[kUpdate].op);
  if (velocity == nullptr || update == nullptr || !is_step(calls, *update, velocity->epsilon))
    return nullptr;

  const auto at = [&](Stage stage, int slot) {
    return gpu::address(calls[stage].arguments.at(slot));
  };
  const int64_t element = size_of(DType::bf16);
  // Some blocks write their results while others still read the tokens.
  if (at(kUpdate, EulerStep::kVelocity) != at(kVelocity, Linear::kY) + kActions * element ||
      at(kNextLayer, Linear::kX) != at(kUpdate, EulerStep::kRounded) ||
      at(kNextLayer, Linear::kY) == at(kVelocity, Linear::kX))
    return nullptr;
  return std::make_unique<FlowStepKernel>(
      Problem{.tokens = static_cast<int>(update->rows),
              .epsilon = velocity->epsilon,
              .step = update->step,
              .activation = ops::SigmoidForm::of(ops::Activation::silu),
              .x = at(kVelocity, Linear::kX) + kWidth * element,
              .velocity_weights = at(kVelocity, Linear::kW),
              .velocity_bias = at(kVelocity, Linear::kBias),
              .actions = reinterpret_cast<const float*>(at(kUpdate, EulerStep::kState)),
              .next_actions = reinterpret_cast<float*>(at(kUpdate, EulerStep::kNext)),
              .weights = at(kNextLayer, Linear::kW),
              .bias = at(kNextLayer, Linear::kBias),
              .y = at(kNextLayer, Linear::kY)});
}

}  // namespace accelbench::hopper::flow_step
