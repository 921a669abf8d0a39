#pragma once

#include <optional>

#include "benchmarks/train/answers.hpp"
#include "harness/benchmark.hpp"

namespace accelbench::train {

/// A small model to train first, on the same ranks and settings, and what it must give.
struct Rehearsal {
  /// Of its settings only the optimiser counts. `fixed_samples` is its global batch.
  training::Task task;
  /// If absent, the cpu back end works it out in fp32.
  std::optional<KnownAnswer> known;
};

/// What a training benchmark makes of its parameters.
struct Workload {
  training::Task task;
  Rehearsal rehearsal;
  /// If the run is itself a known answer's.
  std::optional<KnownAnswer> known;
  /// Whether `throughput` is a device's tokens, or else all the ranks' samples.
  bool counts_tokens = false;
  std::string flop_convention;
};

/// Reads the parameters that every workload has, once `resolve_common` has been through them.
training::Task common_task(const Fields& params);

/// What differs between workloads among the parameters that all have.
struct Defaults {
  std::string batch;
  std::string steps;
  std::vector<std::string> dtypes;
  std::vector<std::string> parallels;
};

/// `own`, then the parameters that every workload has.
std::vector<Parameter> with_common_parameters(std::vector<Parameter> own, const Defaults& defaults);

/// Replaces `auto` in `lr`, `state` and `shards`. `tokens` are those of one sample. Throws
/// UsageError.
void resolve_common(Fields& params, double rate, DType state, int64_t tokens);

/// The reference recipe: the formula's weights, a constant rate, and the first batch at every step.
void follow_reference_recipe(training::Task& task, double rate, int64_t global_batch);

/// The rehearsal that gives a known answer, but for its model and its feed.
Rehearsal rehearsal_of(const KnownAnswer& known);

std::string name_of(training::Recompute recompute);

}  // namespace accelbench::train
