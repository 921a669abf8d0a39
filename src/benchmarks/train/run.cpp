#include "benchmarks/train/run.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <numeric>

#include "bench/ceilings.hpp"
#include "bench/telemetry.hpp"
#include "benchmarks/collective/collective.hpp"
#include "benchmarks/train/checks/timed_steps.hpp"
#include "benchmarks/train/checks/trial.hpp"
#include "core/statistics.hpp"
#include "core/text.hpp"
#include "os/clock.hpp"
#include "os/files.hpp"

namespace accelbench::train {
namespace {

using training::Task;

constexpr size_t kStepsBetweenLines = 10;
constexpr size_t kPublishedStep = 100;

std::string with_commas(double value) {
  std::string digits = fmt::format("{:.0f}", value);
  for (int64_t at = std::ssize(digits) - 3; at > 0; at -= 3) digits.insert(at, ",");
  return digits;
}

/// Turns steps' times into the record's metrics, and into progress lines in torchtitan's format.
class StepMetrics {
 public:
  StepMetrics(Context& context, const Workload& workload, const TrainingJob& job)
      : context_(context),
        workload_(workload),
        job_(job),
        samples_(static_cast<double>(job.task().settings.global_batch()) /
                 static_cast<double>(job.task().settings.mesh.ranks)),
        tokens_(samples_ * static_cast<double>(job.task().model->sequence())) {}

  /// After each step, with the device memory in use.
  void note_step(double seconds, double bytes_used) {
    seconds_.push_back(seconds);
    peak_bytes_ = std::max(peak_bytes_, bytes_used);
    const size_t step = seconds_.size();
    const bool due =
        step == 1 || step % kStepsBetweenLines == 0 || std::ssize(seconds_) == job_.task().steps;
    if (!due || context_.group().rank() != 0 || context_.tracing()) return;
    const Rates rates = rates_before(step);
    write_all(
        STDERR_FILENO,
        fmt::format("step: {:2}  loss: {:7.4f}  grad_norm: {:7.4f}  memory: {:5.2f}GiB({:.2f}%)  "
                    "tps: {}  tflops: {:.2f}  mfu: {}\n",
                    step, job_.trajectory().losses.back(), job_.trajectory().gradient_norms.back(),
                    peak_bytes_ / kGiB,
                    100 * peak_bytes_ / static_cast<double>(context_.device().info().memory_bytes),
                    with_commas(rates.tokens), rates.tflops,
                    rates.mfu ? fmt::format("{:.2f}%", *rates.mfu) : "N/A"));
  }

  /// The outcome has its timing, with the part `exposed_communication`.
  void add_to(Outcome& outcome) const {
    const auto ranks = static_cast<double>(context_.group().size());
    const double time = outcome.timing.median();
    const Rates rates = rates_at(time);
    std::vector<Metric>& metrics = outcome.metrics;
    if (workload_.counts_tokens) {
      metrics = {{"throughput", rates.tokens, "tokens/s"}};
    } else {
      metrics = {{"throughput", ranks * samples_ / time, "samples/s"},
                 {"device_throughput", samples_ / time, "samples/s"}};
    }
    metrics.push_back({"tflops", rates.tflops, "TFLOP/s"});
    if (rates.mfu) metrics.push_back({"mfu", *rates.mfu, "%"});
    metrics.push_back(
        {"memory", context_.group().largest({peak_bytes_}).front() / kGiB, "GiB", Better::lower});
    const Timing::Part& exposed = outcome.timing.part("exposed_communication");
    metrics.push_back(time_metric(median(exposed.slowest), "exposed_communication_time"));

    const Conditions& conditions = context_.conditions().front();
    const bool metered = conditions.counters.contains("energy_j") && conditions.seconds > 0;
    const std::vector<double> watts = context_.group().values_of_all(
        metered ? conditions.counters.at("energy_j") / conditions.seconds : 0);
    if (std::ranges::min(watts) > 0 && !context_.group().is_emulated())
      metrics.push_back({"energy_per_token",
                         std::accumulate(watts.begin(), watts.end(), 0.0) / ranks / rates.tokens,
                         "J", Better::lower});

    if (ranks > 1) {
      outcome.own_metrics = {time_metric(median(outcome.timing.own_samples)),
                             time_metric(median(exposed.own), "wait_time"),
                             {"memory", peak_bytes_ / kGiB, "GiB", Better::lower}};
    }
    if (seconds_.size() >= kPublishedStep) {
      const Rates published = rates_before(kPublishedStep);
      outcome.readings = {
          {"throughput_at_step_100", metrics.front().value * published.tokens / rates.tokens},
          {"tflops_at_step_100", published.tflops},
          {"loss_at_step_100", job_.trajectory().losses[kPublishedStep - 1]}};
      if (published.mfu) outcome.readings.set("mfu_at_step_100", *published.mfu);
    }
    add_work(outcome);
  }

 private:
  struct Rates {
    double tokens;  // each a second, on one device
    double tflops;
    std::optional<double> mfu;
  };

  Rates rates_at(double step_seconds) const {
    const Metric tflops =
        flops_metric(samples_ * job_.task().model->flops(), step_seconds, "tflops");
    return {tokens_ / step_seconds, tflops.value,
            ceiling_of(context_.device().info(), Limit{tflops.name, "bf16"}, tflops).percent};
  }

  /// Since the progress line before the one of `step`.
  Rates rates_before(size_t step) const {
    const size_t earlier =
        step == 1 ? 0 : std::max<size_t>((step - 1) / kStepsBetweenLines * kStepsBetweenLines, 1);
    return rates_at(std::accumulate(seconds_.data() + earlier, seconds_.data() + step, 0.0) /
                    static_cast<double>(step - earlier));
  }

  void add_work(Outcome& outcome) const {
    const training::Task& task = job_.task();
    const training::StepPlan& plan = job_.trainer().plan();
    outcome.work = {{"flops", samples_ * task.model->flops()},
                    {"flop_convention", workload_.flop_convention},
                    {"mfu_peak", "dense bf16"},
                    {"parameters", task.model->layout().parameters()},
                    {"tokens_per_update", task.settings.global_batch() * task.model->sequence()},
                    {"bytes_sent", plan.traffic.sent},
                    {"estimated_memory", plan.memory.total() / kGiB}};
    // The roofline's stages are the work for one unit of the throughput.
    const double units =
        workload_.counts_tokens ? tokens_ : static_cast<double>(task.settings.global_batch());
    outcome.roofline = {{.flops = {{std::string(accelbench::name_of(task.settings.dtype())),
                                    plan.other_flops / units},
                                   {"fp8", plan.fp8_flops / units}}},
                        {.bytes = plan.update_bytes / units}};
  }

  Context& context_;
  const Workload& workload_;
  const TrainingJob& job_;
  /// One device's share of a step.
  double samples_;
  double tokens_;
  std::vector<double> seconds_;
  double peak_bytes_ = 0;
};

/// The layers that the recipe has in fp8 and that are, or else are not, by their names in a
/// checkpoint. Those of a stack of blocks count as one, such as `model.layers.*.mlp`.
std::string layers_of_recipe(const Task& task, bool are_quantised) {
  constexpr std::string_view kStack = ".layers.";
  const models::ParameterLayout& layout = task.model->layout();
  std::vector<std::string> names;
  for (const models::Weight& weight : layout.weights()) {
    if (!task.settings.would_quantise(layout.fp8_use(weight)) ||
        task.settings.quantises(layout, weight) != are_quantised)
      continue;
    std::string name = layout.tensors_of(weight).front().name;
    name.erase(name.rfind('.'));
    if (const size_t stack = name.find(kStack); stack != std::string::npos) {
      const size_t number = stack + kStack.size();
      name.replace(number, name.find('.', number) - number, "*");
      name.erase(name.rfind('.'));
    }
    if (std::ranges::find(names, name) == names.end()) names.push_back(name);
  }
  return join(names, ", ");
}

Task task_that_fits(Context& context, Task task) {
  task.settings = settings_that_fit(context, task);
  task.settings.mesh.rank = context.group().rank();
  return task;
}

class Run {
 public:
  Run(Context& context, const Workload& workload)
      : context_(context),
        group_(context.group()),
        workload_(workload),
        task_(task_that_fits(context, workload.task)),
        check_log_(group_),
        links_(context, task_.settings, check_log_) {}

  Outcome execute() {
    if (context_.tracing()) {
      set_up();
      time_steps(nullptr);
      return outcome_;
    }
    run_self_test();
    // Even after a failure, because only the trial step can tell which rank is at fault.
    set_up();
    context_.enter_phase("trial step");
    std::optional<OpChecker> checker;
    group_.agree([&] {
      checker.emplace(context_.device(), job_->trainer().stream(), check_log_, context_.seed());
    });
    Trial trial(*job_, workload_, check_log_);
    trial.run_first(*checker, links_.schedule());
    if (!check_log_.has_failed()) train(*checker, trial);

    outcome_.check = check_log_.settled();
    outcome_.series = {{"losses", job_->trajectory().losses},
                       {"gradient_norms", job_->trajectory().gradient_norms}};
    return outcome_;
  }

 private:
  /// The small model, through the same kernels, collectives and recomputation.
  void run_self_test() {
    context_.enter_phase("self-test");
    const auto& [given, golden] = *workload_.self_test;
    Task task = given;
    task.settings = task_.settings;
    task.settings.optimiser = given.settings.optimiser;
    // Its batch is spread as widely as it divides; further ranks repeat it, which keeps the mean.
    const training::Mesh& mesh = task.settings.mesh;
    task.settings.batch = task.fixed_samples / std::gcd(task.fixed_samples, mesh.data_ranks());
    // A context rank needs as many tokens as an fp8 GEMM does.
    while (mesh.context > 1 && task.settings.batch * task.model->sequence() < 16 * mesh.context)
      task.settings.batch *= 2;
    task.settings.accumulate = std::min<int64_t>(task.settings.accumulate, 3);

    check_log_.add_method(golden.title());
    TrainingJob job(context_.device(), group_, links_.communicators(), task);
    try {
      for (int64_t step = 0; step < task.steps; ++step) {
        job.note(job.trainer().step());
        if (step == 0) job.note_gradients();
      }
    } catch (const Diverged& problem) {
      return check_log_.fail(Suspect::group, std::string("the self-test: ") + problem.what());
    }
    compare(job.trajectory(), golden.trajectory, task.settings, golden.title(), check_log_);
    job.check_replicas(check_log_);
  }

  void set_up() {
    context_.enter_phase("set-up");
    free_before_ = context_.device().free_memory();
    job_.emplace(context_.device(), group_, links_.communicators(), task_);
    // The processor's kernels have no variants, and fp32 is for golden outputs, not speed.
    if (!context_.device().info().is_host && task_.settings.precision != DType::fp32) {
      context_.enter_phase("tuning");
      job_->trainer().tune();
    }
  }

  void train(OpChecker& checker, Trial& trial) {
    const std::string& risk = workload_.users_risk;
    TimedSteps steps(*job_, checker, links_.schedule(), risk.empty(), context_.seed(), check_log_);
    check_log_.add_method("timed steps against a second run and the host's update");
    std::string divergence;
    try {
      time_steps(&steps);
    } catch (const Diverged& problem) {
      divergence = problem.what();
      // If the passes beforehand gave something else, the device is at fault after all.
      Check unused;
      steps.verify(unused);
    }
    if (check_log_.has_failed()) return;

    if (divergence.empty()) check_course();
    if (!divergence.empty() && risk.empty()) return check_log_.fail(Suspect::group, divergence);
    context_.enter_phase("checking");
    trial.run_again();
    if (!divergence.empty())
      check_log_.doubt(
          fmt::format("training diverged with {}, and every check of the hardware passed: {}", risk,
                      divergence));
  }

  /// What the steps must give together.
  void check_course() {
    if (const std::optional<GoldenOutput>& golden = workload_.golden) {
      check_log_.add_method(golden->title());
      compare(job_->trajectory(), golden->trajectory, task_.settings, golden->title(), check_log_);
    }
    if (task_.settings.mesh.replicas() * task_.settings.mesh.tensor > 1)
      check_log_.add_method("identical replicas");
    job_->check_replicas(check_log_);

    constexpr size_t kLongRun = 100;
    constexpr int kAveraged = 10;
    const std::vector<double>& losses = job_->trajectory().losses;
    if (losses.size() < kLongRun || !workload_.should_learn) return;
    const double first = std::accumulate(losses.begin(), losses.begin() + kAveraged, 0.0);
    const double last = std::accumulate(losses.end() - kAveraged, losses.end(), 0.0);
    if (last < first) return check_log_.add_method("a falling loss");
    check_log_.doubt(fmt::format(
        "the loss did not fall, though every check of the hardware passed: its mean is {:.5g} over "
        "the first {} steps, and {:.5g} over the last",
        first / kAveraged, kAveraged, last / kAveraged));
  }

  double bytes_used() const {
    const training::MemoryNeed& plan = job_->trainer().plan().memory;
    // Where others use the same memory, what is free says nothing, and the plan stands in.
    if (context_.device().info().is_host || group_.is_emulated()) return plan.total();
    return std::max(plan.total() - plan.workspaces,
                    static_cast<double>(free_before_ - context_.device().free_memory()));
  }

  /// Throws Diverged.
  void time_steps(TimedSteps* checks) {
    constexpr int64_t kMostWarmUpSteps = 5;
    const int64_t warm_up_steps = std::min(task_.steps / 2, kMostWarmUpSteps);
    StepMetrics metrics(context_, workload_, *job_);
    double first_step = 0;
    double quickest = 0;
    const auto step = [&](double delay) {
      const Stopwatch clock;
      const training::StepResult result = job_->trainer().step(delay);
      const double seconds = clock.seconds();
      job_->note(result);
      const size_t done = job_->trajectory().losses.size();
      // Nothing is allocated after the second step, which captures the graph.
      metrics.note_step(seconds, done <= 2 ? bytes_used() : 0);
      quickest = done == 1 ? seconds : std::min(quickest, seconds);
      if (done == 1) first_step = seconds;
      if (done == 1 && workload_.golden) job_->note_gradients();
      return seconds;
    };

    // Every step counts in the training, so the warm-up has a set length, and is one sample.
    bool warm = false;
    const auto sample = [&](double delay) {
      if (warm) return step(delay);
      double seconds = 0;
      while (std::ssize(job_->trajectory().losses) < warm_up_steps) seconds = step(0);
      return seconds;
    };
    const auto timed = static_cast<int>(task_.steps - warm_up_steps);
    const auto end_warm_up = [&] {
      warm = true;
      job_->trainer().poison();
      if (checks != nullptr)
        checks->begin_timing(TimedSteps::stride_for(timed, group_.largest({quickest}).front()));
    };
    outcome_.timing = context_.measure(
        {.sample = sample,
         .outputs = checks,
         .end_warm_up = end_warm_up,
         .parts = {"exposed_communication"},
         .seconds_of_parts = [&] { return std::vector{job_->latest().exposed_seconds}; }},
        {.fewest_samples = timed, .most_samples = timed, .most_seconds = 0, .warm_up_seconds = 0});
    outcome_.timing.timer = "host clock";
    outcome_.timing.cold_start = first_step;
    outcome_.timing.warm_up_samples = static_cast<int>(warm_up_steps);
    metrics.add_to(outcome_);
    describe_implementation();
  }

  void describe_implementation() {
    const training::Settings& settings = task_.settings;
    Fields& chosen = outcome_.implementation;
    chosen = {{"recompute", name_of(settings.recompute)},
              {"gradients", std::string(accelbench::name_of(settings.gradient_dtype()))}};
    if (settings.precision == DType::fp8) {
      chosen.set("quantised", workload_.quantised + (settings.fp8.head ? " and the head's" : "") +
                                  ", with one scale for each merged matrix");
      chosen.set("fp8_layers", layers_of_recipe(task_, true));
      if (const std::string refused = layers_of_recipe(task_, false); !refused.empty())
        chosen.set("unaligned_layers_in_bf16", refused);
    }
    chosen.merge(job_->trainer().implementation());
    if (links_.widest() != nullptr) collective::describe(*links_.widest(), outcome_);
  }

  Context& context_;
  ranks::Group& group_;
  const Workload& workload_;
  Task task_;
  CheckLog check_log_;
  MeshLinks links_;
  std::optional<TrainingJob> job_;
  int64_t free_before_ = 0;
  Outcome outcome_;
};

}  // namespace

Outcome run(Context& context, const Workload& workload) { return Run(context, workload).execute(); }

}  // namespace accelbench::train
