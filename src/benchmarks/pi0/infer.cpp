#include <fmt/core.h>

#include <cmath>
#include <cstring>
#include <deque>

#include "benchmarks/pi0/checks.hpp"
#include "benchmarks/pi0/workload.hpp"
#include "core/clock.hpp"
#include "core/statistics.hpp"
#include "harness/benchmark.hpp"
#include "harness/context.hpp"
#include "harness/readback.hpp"
#include "harness/telemetry.hpp"

namespace accelbench::pi0 {
namespace {

constexpr int64_t kInputSets = 3;
constexpr std::array kStageNames{"vision", "prefix", "expert"};

/// Returns the device memory that the weights and one call's activations take.
double require_memory(const Context& context, const Workload& workload) {
  const auto weights = static_cast<double>(
      Weights(nullptr, workload.sizes(), workload.precision(), workload.weights()).peak_bytes());
  const auto activations = static_cast<double>(
      Activations(nullptr, workload.sizes(), workload.shape(), workload.precision()).bytes());
  // Each plain op sequence has scratch for its steps, and the check has activations of its own.
  constexpr double kWithScratchAndCheck = 8;
  const double inputs = 2.0 * kInputSets * context.params().number("batch") *
                        context.params().number("cameras") * kImageValues * sizeof(float);
  context.require_memory(weights + kWithScratchAndCheck * activations, inputs);
  return weights + activations;
}

/// The timed calls. The inputs take turns, and each must give the same actions every time.
class Calls {
 public:
  Calls(Device& device, const Workload& workload, Policy& policy)
      : policy_(policy), first_actions_(kInputSets) {
    for (int64_t set = 0; set < kInputSets; ++set)
      inputs_.emplace_back(device, workload.input(set));
  }

  const PinnedObservation& first_input() const { return inputs_.front(); }
  const std::vector<float>& first_actions() const { return first_actions_.front(); }
  Check& check() { return check_; }
  double stage_time(size_t stage) const { return median(stage_seconds_[stage]); }

  double next(double delay) { return call(calls_ % kInputSets, delay); }

  double call(int64_t set, double delay) {
    const Stopwatch clock;
    const std::span<const float> actions = policy_.infer(inputs_[set], delay);
    const double seconds = clock.seconds();
    if (first_actions_[set].empty()) first_actions_[set].assign(actions.begin(), actions.end());
    if (std::memcmp(actions.data(), first_actions_[set].data(), actions.size_bytes()) != 0) {
      check_.fail(
          fmt::format("call {} gave other actions than an earlier call on the same input", calls_));
    }
    const std::array<double, 3> of_stage = policy_.stage_seconds();
    for (size_t stage = 0; stage < of_stage.size(); ++stage)
      stage_seconds_[stage].push_back(of_stage[stage]);
    ++calls_;
    return seconds;
  }

  void poison() {
    policy_.poison();
    stage_seconds_ = {};
  }

 private:
  Policy& policy_;
  std::deque<PinnedObservation> inputs_;
  std::vector<std::vector<float>> first_actions_;
  std::array<std::vector<double>, 3> stage_seconds_;
  int64_t calls_ = 0;
  Check check_;
};

/// One more call on the timed path, on input set 0, leaves everything that the checks look at.
Check check(Context& context, const Workload& workload, const Weights& weights, Policy& policy,
            Calls& calls) {
  calls.poison();
  calls.call(0, 0);
  if (context.must_corrupt())
    flip_bit(policy.stream(), policy.activations().actions.back().at(sizeof(float) - 1), 6);

  Check& found = calls.check();
  found.method = "the plain op sequence, stage by stage";
  const Fields& params = context.params();
  if (params.is("inputs", "synthetic")) {
    if (const std::vector<float> known =
            known_answer(params.text("model"), params.integer("seed"), workload.shape());
        !known.empty()) {
      found.method = "the known answer, and " + found.method;
      check_against_known(calls.first_actions(), known, calls.first_input().observation.noise,
                          workload.precision(), found);
    }
  }
  check_against_plain(context.device(), weights, policy, calls.first_input(), found);
  return found;
}

void add_roofline(const Stages& stages, DType precision, Outcome& outcome) {
  double flops = 0;
  double bytes = 0;
  const auto add = [&](const models::OpList& stage) {
    outcome.roofline.push_back(
        {{{std::string(name_of(activation_dtype(precision))), stage.other_flops()},
          {"fp8", stage.fp8_flops()}},
         stage.weight_bytes()});
    flops += stage.other_flops() + stage.fp8_flops();
    bytes += stage.weight_bytes();
  };
  add(stages.vision);
  add(stages.prefix);
  for (const Step& step : stages.steps) {
    add(step.input);
    add(step.rest);
  }
  outcome.work = {{"flops", flops},
                  {"flop_convention", "unmasked-products-v1"},
                  {"bytes", bytes},
                  {"byte_convention", "each matrix at each use"}};
}

StopRule stop_rule(const Fields& params, const DeviceInfo& device) {
  const auto fewest = static_cast<int>(params.integer("calls"));
  const double rest = params.number("rest") / 1e3;
  // A card's power cap takes about a second to settle on calls that come back to back.
  const bool meets_power_cap = !device.is_host && rest == 0;
  return {.fewest_samples = fewest,
          .most_samples = std::max(fewest, 1000),
          .most_seconds = 2,
          .samples_for_noise = 100,
          .warm_up_seconds = meets_power_cap ? 1.5 : 0.3,
          .rest_factor = INFINITY,
          .longest_rest = rest};
}

Outcome run(Context& context) {
  const Stopwatch since_start;
  Device& device = context.device();
  const Workload workload(context.params());
  const double planned_bytes = require_memory(context, workload);
  const int64_t free_before = device.free_memory();

  const Weights weights(&device, workload.sizes(), workload.precision(), workload.weights());
  Policy policy(device, weights, workload.shape(), models::Path::fast);
  Calls calls(device, workload, policy);
  context.enter_phase("tuning");
  policy.make_ready(calls.first_input());
  const double first_call = calls.next(0);
  const double cold_start = since_start.seconds();

  const StopRule rule = stop_rule(context.params(), device.info());
  Outcome outcome{
      .timing = context.measure({.sample = [&](double delay) { return calls.next(delay); },
                                 .end_warm_up = [&] { calls.poison(); }},
                                rule),
      .implementation = policy.implementation()};
  outcome.timing.timer = "host clock";
  outcome.timing.cold_start = first_call;

  const double time = outcome.timing.median();
  outcome.metrics = {{"rate", 1 / time, "Hz", Better::higher}};
  if (outcome.timing.samples.size() >= 100)
    outcome.metrics.push_back(time_metric(quantile(outcome.timing.samples, 0.99), "p99_time"));
  for (size_t stage = 0; stage < kStageNames.size(); ++stage)
    outcome.metrics.push_back(
        time_metric(calls.stage_time(stage), kStageNames[stage] + std::string("_time")));
  outcome.metrics.push_back(time_metric(cold_start, "cold_start"));
  // A host's free memory moves for many reasons, so there the plan stands in for it.
  const double used =
      device.info().is_host
          ? planned_bytes
          : std::max(planned_bytes, static_cast<double>(free_before - device.free_memory()));
  outcome.metrics.push_back({"memory", used / kGiB, "GiB", Better::lower});
  if (const Conditions& conditions = context.conditions().front();
      conditions.counters.contains("energy_j") && outcome.timing.rest == 0) {
    outcome.metrics.push_back({"energy",
                               conditions.counters.at("energy_j") / conditions.seconds * time, "J",
                               Better::lower});
  }
  add_roofline(policy.stages(), workload.precision(), outcome);
  if (workload.precision() == DType::fp8)
    outcome.implementation.set("quantised", "the prefix's MLPs, with a scale for each row");

  outcome.check = check(context, workload, weights, policy, calls);
  const auto actions = calls.first_actions().begin();
  for (int64_t row = 0; row < workload.shape().horizon; ++row)
    outcome.outputs["actions"].emplace_back(actions + row * kActionSize,
                                            actions + (row + 1) * kActionSize);
  return outcome;
}

/// Reads every header and checks every tensor, so that a bad file stops the run before it starts.
void resolve(Fields& params) {
  const Workload workload(params);
  const Weights checked(nullptr, workload.sizes(), workload.precision(), workload.weights());
  workload.describe(params);
}

const Registration kInfer({
    .name = "pi0.infer",
    .summary =
        "One call of the Pi0 robot policy, from inputs in host memory to actions in host memory",
    .parameters =
        {choice_parameter("model", {"full", "tiny", "checkpoint"},
                          "the 3.2B model or a small one; with weights, theirs")
             .shown(),
         integer_parameter("cameras", "3", "224 x 224 images", 1, 3).shown(),
         integer_parameter("prompt", "48", "prompt tokens", 0, 4096).shown(),
         integer_parameter("horizon", "50", "actions in a chunk", 1, 1024).shown(),
         choice_parameter("dtype", {"bf16", "fp32", "fp8"}, "fp8 quantises the prefix's MLPs")
             .shown(),
         integer_parameter("steps", "10", "flow-matching steps", 1, 1000),
         integer_parameter("batch", "1", "observations in a call", 1, 1024),
         integer_parameter("masked", "0", "how many of the last cameras are invalid", 0, 2),
         integer_parameter("padding", "0", "how many of the last prompt tokens are invalid", 0,
                           4096),
         integer_parameter("seed", "0", "of synthetic weights and inputs", 0),
         path_parameter("weights", "synthetic", "a safetensors checkpoint, or its folder"),
         path_parameter("inputs", "synthetic", "an observation in a safetensors file"),
         integer_parameter("calls", "3", "the fewest calls to time", 1, 1'000'000),
         integer_parameter("rest", "0", "idle milliseconds before each call", 0, 1000)},
    .resolve = resolve,
    .run = run,
});

}  // namespace
}  // namespace accelbench::pi0
