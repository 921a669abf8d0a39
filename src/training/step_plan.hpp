#pragma once

#include "training/stage.hpp"
#include "training/state.hpp"

namespace accelbench::training {

/// One device's memory, in bytes.
struct MemoryNeed {
  double weights = 0;
  double gradients = 0;
  double optimiser = 0;
  double activations = 0;
  /// Gathered weights, and gradients on their way to be scattered.
  double communication = 0;
  /// What kernels allocate for themselves: the one part that is a guess.
  double workspaces = 0;

  double total() const {
    return weights + gradients + optimiser + activations + communication + workspaces;
  }
};

/// One training step, laid out and ready to be bound to a device.
struct StepPlan {
  /// Without links it can be planned but not run.
  StepPlan(const models::Trainable& model, const Settings& settings, const State& state,
           Links* links);

  /// Forward and backward passes. The first, the middle ones and the last of a step differ.
  std::vector<Stage> passes;
  Stage update;
  /// The op that changes the weights.
  ops::AdamW adamw;
  /// How many values `State::loss` sums.
  int64_t losses_in_pass = 0;

  /// Of the buffer that all stages share.
  int64_t planned_bytes = 0;
  MemoryNeed memory;
  Traffic traffic;
  /// The FLOPs that run, recomputation among them, by element type; and the update's bytes.
  double fp8_flops = 0;
  double other_flops = 0;
  double update_bytes = 0;

 private:
  void add_pass(const models::Trainable& model, const Settings& settings, const State& state,
                Stage stage, bool last);
  void add_update(const Settings& settings, const State& state);
  void count(const State& state);
};

/// Plans without a device.
StepPlan estimate(const models::Trainable& model, const Settings& settings);

}  // namespace accelbench::training
