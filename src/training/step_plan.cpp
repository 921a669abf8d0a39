#include "training/step_plan.hpp"

#include "training/parallel_store.hpp"

namespace accelbench::training {
namespace {

double workspace_of(const ops::Op& op) {
  constexpr double kOfProduct = 4.0 * kMiB;
  if (std::holds_alternative<ops::Gemm>(op)) return kOfProduct;
  const auto* backward = std::get_if<ops::AttentionBackward>(&op);
  if (backward == nullptr) return 0;
  // The queries' gradient in fp32, and grouped keys' and values' for each query head in bf16.
  const ops::Attention& of = backward->forward;
  const int64_t rows = of.queries + (of.heads > of.kv_heads ? of.keys : 0);
  return 4 * static_cast<double>(of.batch * rows * of.heads * of.head_size);
}

}  // namespace

StepPlan::StepPlan(const models::Trainable& model, const Settings& settings, const State& state,
                   Links* links)
    : update(links, settings.mesh) {
  const Stage blank(links, settings.mesh);
  add_pass(model, settings, state, blank, settings.accumulate == 1);
  if (settings.accumulate > 2) {
    add_pass(model, settings, state, blank, false);
    passes.back().repeats = settings.accumulate - 2;
  }
  if (settings.accumulate > 1) add_pass(model, settings, state, blank, true);
  add_update(settings, state);
  count(state);
}

void StepPlan::add_pass(const models::Trainable& model, const Settings& settings,
                        const State& state, Stage stage, bool last) {
  ParallelStore store(stage, state, model.catalogue(), settings, {passes.empty(), last});
  models::Layers layers(stage.schedule, store, settings.precision);
  // Each sample weighs its share of the global batch, so ranks and passes only add.
  const Tensor losses =
      model.differentiate(layers, {.samples = settings.batch,
                                   .inputs = state.inputs,
                                   .rotation = state.rotation,
                                   .share = 1 / static_cast<double>(settings.global_batch()),
                                   .recompute = settings.recompute});
  losses_in_pass = losses.elements();
  stage.schedule.add(ops::Reduce{DType::fp32, losses_in_pass, ops::Reduce::Kind::sum},
                     {losses, {}, state.loss});
  stage.schedule.add(ops::Digest{losses.bytes()}, {losses, state.loss.part(1, 1, 1)});
  store.close();
  stage.schedule.plan();
  passes.push_back(std::move(stage));
}

void StepPlan::add_update(const Settings& settings, const State& state) {
  adamw = {.weight_dtype = state.weights.dtype,
           .gradient_dtype = state.gradients.dtype,
           .moment_dtype = settings.state,
           .elements = state.weights.elements(),
           .beta1 = Optimiser::kBeta1,
           .beta2 = settings.optimiser.beta2,
           .decay = settings.optimiser.decay,
           .clip = settings.optimiser.clip};
  const auto add_up_squares = [&] {
    if (settings.mesh.shards > 1)
      update.await(update.all_reduce(state.squares, Stage::Among::shards));
  };
  // Clipping needs the norm first. Without it, the update finds the norm on its way.
  if (adamw.clip > 0) {
    update.schedule.add(
        ops::Reduce{state.gradients.dtype, adamw.elements, ops::Reduce::Kind::squares},
        {state.gradients, {}, state.squares});
    add_up_squares();
  }
  update.schedule.add(adamw, {state.progress, state.squares, state.gradients, state.weights,
                              state.remainders, state.means, state.variances});
  if (adamw.clip == 0) add_up_squares();
  update.schedule.plan();
}

void StepPlan::count(const State& state) {
  int64_t communication = 0;
  std::vector<ops::Op> distinct;
  traffic = update.traffic;
  for (const Stage& pass : passes) {
    const auto repeats = static_cast<double>(pass.repeats);
    traffic.add(pass.traffic, repeats);
    planned_bytes = std::max(planned_bytes, pass.schedule.bytes());
    communication = std::max(communication, pass.schedule.communication_bytes());
    for (const models::Schedule::Step& step : pass.schedule.steps()) {
      const auto* op = std::get_if<ops::Op>(&step.work);
      if (op == nullptr) continue;
      const auto* product = std::get_if<ops::Gemm>(op);
      (product != nullptr && product->dtype == DType::fp8 ? fp8_flops : other_flops) +=
          repeats * ops::flops_of(*op);
      if (std::ranges::find(distinct, *op) == distinct.end())
        memory.workspaces += workspace_of(distinct.emplace_back(*op));
    }
  }
  memory.weights = static_cast<double>(state.weights.bytes());
  memory.gradients = static_cast<double>(state.gradients.bytes());
  memory.optimiser =
      static_cast<double>(state.remainders.bytes() + state.means.bytes() + state.variances.bytes());
  memory.communication = static_cast<double>(communication);
  // The inputs and the small tables count as activations.
  memory.activations = static_cast<double>(planned_bytes - communication + state.bytes()) -
                       (memory.weights + memory.gradients + memory.optimiser);
  update_bytes = memory.gradients + 2 * (memory.weights + memory.optimiser);
}

StepPlan estimate(const models::Trainable& model, const Settings& settings) {
  return {model, settings, State(nullptr, model, settings), nullptr};
}

}  // namespace accelbench::training
