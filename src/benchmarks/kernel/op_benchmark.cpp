#include "benchmarks/kernel/op_benchmark.hpp"

#include <algorithm>
#include <cmath>

#include "core/clock.hpp"
#include "device/stream_timer.hpp"
#include "harness/op_check.hpp"
#include "results/run.hpp"

namespace accelbench {
namespace {

using Ops = std::vector<ops::Op>;
using Order = OpSequence::Order;

constexpr double kMostSets = 512;
// A program is long enough to hide its own start.
constexpr double kShortestProgram = 2e-3;
constexpr double kMostProgramCalls = 1024;
// A held stream's queue is finite.
constexpr double kMostReplays = 128;

/// How many sets of tensors it takes for every op's inputs to pass twice the cache, and all its
/// operands four times.
double sets_to_defeat_cache(const Device& device, const Ops& ops) {
  const auto cache = static_cast<double>(device.info().cache_bytes);
  double sets = 1;
  for (const ops::Op& op : ops) {
    double inputs = 0;
    for (const ops::Operand& operand : ops::operands_of(op))
      inputs += operand.role == ops::Role::input ? static_cast<double>(operand.bytes()) : 0;
    sets = std::max(
        {sets, std::floor(2 * cache / inputs) + 1, std::ceil(4 * cache / ops::bytes_of(op))});
  }
  return sets;
}

double total(const Ops& ops, double (*amount)(const ops::Op&)) {
  double sum = 0;
  for (const ops::Op& op : ops) sum += amount(op);
  return sum;
}

class OpBenchmark {
 public:
  OpBenchmark(Context& context, const Ops& ops, Order order)
      : context_(context),
        ops_(ops),
        cache_hot_(sets_to_defeat_cache(context.device(), ops) > kMostSets),
        sequence_(context.device(), ops, reserve_sets()),
        timer_(context.device(), sequence_.stream()) {
    const Stopwatch first_call;
    sequence_.enqueue(1);
    sequence_.stream().synchronize();
    cold_start_ = first_call.seconds();

    context.enter_phase("tuning");
    sequence_.tune();
    constexpr double kTooSlowToRepeat = 2;
    seconds_per_call_ =
        cold_start_ > kTooSlowToRepeat ? cold_start_ : timer_.time([&] { sequence_.enqueue(1); });
    const double calls =
        std::clamp(kShortestProgram / seconds_per_call_, calls_within(8, 0.1), kMostProgramCalls);
    const auto rounds =
        static_cast<int64_t>(std::ceil(calls / static_cast<double>(sequence_.sets())));
    program_calls_ = rounds * sequence_.sets();
    program_ = sequence_.stream().capture([&] {
      for (int64_t round = 0; round < rounds; ++round) sequence_.enqueue(sequence_.sets(), order);
    });
  }

  /// `calls`, or as many as fit in `seconds` on a slow device.
  double calls_within(double calls, double seconds) const {
    return std::min(calls, seconds / seconds_per_call_);
  }

  /// Each sample is the whole number of programs that comes nearest to `calls`.
  Outcome measure(double calls, const StopRule& rule) {
    const auto replays = static_cast<int64_t>(
        std::clamp(std::round(calls / static_cast<double>(program_calls_)), 1.0, kMostReplays));
    Stream& stream = sequence_.stream();
    const auto sample = [&](double delay) {
      return timer_.time([&] {
        for (int64_t replay = 0; replay < replays; ++replay) stream.replay(*program_);
        if (delay > 0) stream.pause(delay);
      });
    };
    Outcome outcome{.timing = context_.measure({sample, nullptr, program_calls_ * replays,
                                                [&] { sequence_.poison_outputs(); }},
                                               rule)};
    if (context_.must_corrupt()) sequence_.corrupt();
    outcome.check = check_outputs(sequence_);
    outcome.timing.cold_start = cold_start_;
    outcome.timing.timer = timer_.description();
    outcome.timing.cache_hot = cache_hot_;
    outcome.work = {{"bytes", total(ops_, ops::bytes_of)},
                    {"byte_convention", "each operand of each op once"},
                    {"inputs", "seeded uniform, full mantissa"}};
    outcome.implementation = sequence_.implementation();
    outcome.implementation.set("tensor_sets", sequence_.sets());
    return outcome;
  }

 private:
  int64_t reserve_sets() const {
    const auto sets =
        static_cast<int64_t>(cache_hot_ ? 1 : sets_to_defeat_cache(context_.device(), ops_));
    context_.require_memory(OpSequence::bytes_for(ops_, sets));
    return sets;
  }

  Context& context_;
  const Ops& ops_;
  bool cache_hot_;
  OpSequence sequence_;
  StreamTimer timer_;
  double cold_start_ = 0;
  double seconds_per_call_ = 0;
  int64_t program_calls_ = 0;
  std::unique_ptr<Program> program_;
};

}  // namespace

Outcome measure_bandwidth(Context& context, const Ops& ops) {
  // Bytes that a backward op found in the cache would be counted as the memory's.
  Outcome outcome = OpBenchmark(context, ops, Order::op_by_op).measure(1, {});
  outcome.metrics = {bandwidth_metric(total(ops, ops::bytes_of), outcome.timing.median())};
  outcome.limit = {.metric = "bandwidth", .peak = "memory"};
  return outcome;
}

Outcome measure_throughput(Context& context, const Ops& ops, DType arithmetic) {
  const double flops = total(ops, ops::flops_of);
  OpBenchmark benchmark(context, ops, Order::set_by_set);

  // A card's power cap cuts its clock about 0.1 s into heavy arithmetic, so a figure repeats only
  // if every sample is the same burst, begun from rest.
  constexpr double kBurstCalls = 96;
  const bool on_host = context.device().info().is_host;
  const StopRule rule = on_host ? StopRule{} : StopRule::bursts();
  Outcome outcome = benchmark.measure(benchmark.calls_within(kBurstCalls, on_host ? 0.1 : 1), rule);
  outcome.metrics = {flops_metric(flops, outcome.timing.median())};
  outcome.work.merge({{"flops", flops}, {"flop_convention", "unmasked-products-v1"}});
  outcome.limit = {.metric = "throughput", .peak = std::string(name_of(arithmetic))};

  if (const double duration = results::number_in(context.params(), "duration").value_or(0);
      duration > 0) {
    const double sample_seconds = std::max(duration / 1000, std::min(duration / 10, 0.2));
    const Outcome sustained = benchmark.measure(benchmark.calls_within(INFINITY, sample_seconds),
                                                StopRule::sustained(duration));
    outcome.metrics.push_back(
        flops_metric(flops, sustained.timing.median(), "sustained_throughput"));
    outcome.check.add(sustained.check);
  }
  return outcome;
}

Parameter duration_parameter() {
  return seconds_parameter("duration", "0",
                           "also run without rest for this long, for sustained_throughput");
}

Parameter pass_parameter() {
  return choice_parameter("pass", {"forward", "both"}, "forward only, or forward and backward")
      .shown();
}

Parameter kernel_dtype_parameter() {
  return choice_parameter("dtype", {"bf16", "fp32"}, "element type");
}

}  // namespace accelbench
