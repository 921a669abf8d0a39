#include "benchmarks/train/run.hpp"

#include <fmt/core.h>

#include <numeric>

#include "benchmarks/collective/collective.hpp"
#include "benchmarks/train/figures.hpp"
#include "core/clock.hpp"
#include "device/backend.hpp"
#include "device/loader.hpp"
#include "harness/context.hpp"
#include "ranks/group.hpp"

namespace accelbench::train {
namespace {

using training::Task;

Answer answer_of(Session& session, bool corrupt) {
  for (int64_t step = 0; step < session.task().steps; ++step) {
    session.note(session.trainer().step());
    if (step > 0) continue;
    if (corrupt) session.corrupt_gradient();
    session.note_gradients();
  }
  return session.answer();
}

/// On this rank alone, in fp32.
Answer answer_on_cpu(Task task) {
  const std::unique_ptr<Backend> cpu = load_backend("cpu");
  const std::unique_ptr<Device> device = cpu->open(0);
  ranks::Group alone;
  task.settings = {
      .precision = DType::fp32, .batch = task.fixed_samples, .optimiser = task.settings.optimiser};
  Session session(*device, alone, {}, task);
  return answer_of(session, false);
}

void check_loss_fell(const std::vector<double>& losses, Check& check) {
  constexpr size_t kLongRun = 100;
  constexpr int kAveraged = 10;
  if (losses.size() < kLongRun) return;
  const double first = std::accumulate(losses.begin(), losses.begin() + kAveraged, 0.0) / kAveraged;
  const double last = std::accumulate(losses.end() - kAveraged, losses.end(), 0.0) / kAveraged;
  check.method += ", a falling loss";
  if (last >= first) {
    check.fail(
        fmt::format("the loss did not fall: its mean is {:.5g} over the first {} steps, and {:.5g} "
                    "over the last",
                    first, kAveraged, last));
  }
}

class Run {
 public:
  Run(Context& context, const Workload& workload)
      : context_(context), group_(context.group()), workload_(workload), task_(workload.task) {
    task_.settings = settings_that_fit(context, task_);
    connect();
  }

  Outcome execute() {
    const char* part = "the rehearsal: ";
    try {
      if (!context_.tracing()) rehearse();
      part = "";
      if (group_.largest({outcome_.check.problem.empty() ? 0.0 : 1.0}).front() == 0) train();
    } catch (const Diverged& problem) {
      outcome_.check.fail(part + std::string(problem.what()));
    }
    if (session_) {
      outcome_.series = {{"losses", session_->answer().losses},
                         {"gradient_norms", session_->answer().gradient_norms}};
    }
    return outcome_;
  }

 private:
  void connect() {
    const training::Mesh& mesh = task_.settings.mesh;
    if (mesh.ranks == 1) return;
    if (mesh.shards == 1 || mesh.replicas() == 1) {
      (mesh.shards == 1 ? communicators_.replicas : communicators_.shards) =
          &context_.communicator();
    } else {
      const auto among = [&](int64_t colour) {
        return own_communicators_
            .emplace_back(context_.device().create_communicator(
                *group_.split(static_cast<int>(colour)), context_.timeout()))
            .get();
      };
      communicators_ = {among(group_.rank() / mesh.shards), among(group_.rank() % mesh.shards)};
    }
  }

  /// The small model, through the same kernels, collectives and recomputation.
  void rehearse() {
    context_.enter_phase("rehearsal");
    const auto& [given, known] = workload_.rehearsal;
    Task task = given;
    task.settings = task_.settings;
    task.settings.optimiser = given.settings.optimiser;
    // Its batch is spread as widely as it divides; further ranks repeat it, which keeps the mean.
    task.settings.batch =
        task.fixed_samples / std::gcd(task.fixed_samples, task.settings.mesh.ranks);
    task.settings.accumulate = std::min<int64_t>(task.settings.accumulate, 3);

    Answer expected;
    group_.agree([&] {
      expected = workload_.rehearsal.known ? workload_.rehearsal.known->answer
                                           : answer_on_cpu(workload_.rehearsal.task);
    });
    const std::string title =
        known ? "the known answer " + known->name : "a small model on the cpu back end";
    outcome_.check.method = title;
    Session session(context_.device(), group_, communicators_, task);
    const bool replicated = task.settings.mesh.replicas() > 1;
    compare(answer_of(session, context_.must_corrupt() && !replicated), expected,
            task.settings.precision, title, outcome_.check);
    if (context_.must_corrupt() && replicated) session.corrupt_weight();
    session.check_replicas(outcome_.check);
  }

  void train() {
    context_.enter_phase("set-up");
    free_before_ = context_.device().free_memory();
    session_.emplace(context_.device(), group_, communicators_, task_);
    // The processor's kernels have no variants; fp32 and the reference recipe are for answers, not
    // speed.
    if (!context_.device().info().is_host && task_.settings.precision != DType::fp32 &&
        !context_.params().is("recipe", "reference")) {
      context_.enter_phase("tuning");
      session_->trainer().tune();
    }
    Figures figures(context_, workload_, *session_);
    time_steps(figures);
    figures.add_to(outcome_);
    describe_implementation();

    Check& check = outcome_.check;
    if (workload_.known && !context_.tracing()) {
      const std::string title = "the known answer " + workload_.known->name;
      if (title != check.method) check.method += ", " + title;
      compare(session_->answer(), workload_.known->answer, task_.settings.precision, title, check);
    }
    check.method += task_.settings.mesh.replicas() > 1 ? ", finite losses, identical replicas"
                                                       : ", finite losses";
    check.compared += std::ssize(session_->answer().losses);
    session_->check_replicas(check);
    check_loss_fell(session_->answer().losses, check);
  }

  double bytes_used() const {
    const training::MemoryNeed& plan = session_->trainer().plan().memory;
    // Where others use the same memory, what is free says nothing, and the plan stands in.
    if (context_.device().info().is_host || group_.is_emulated()) return plan.total();
    return std::max(plan.total() - plan.workspaces,
                    static_cast<double>(free_before_ - context_.device().free_memory()));
  }

  void time_steps(Figures& figures) {
    constexpr int64_t kMostWarmUpSteps = 5;
    const int64_t warm_up_steps = std::min(task_.steps / 2, kMostWarmUpSteps);
    double exposed = 0;
    double first_step = 0;
    const auto step = [&](double delay) {
      const Stopwatch clock;
      const training::StepResult result = session_->trainer().step(delay);
      const double seconds = clock.seconds();
      exposed = result.exposed_seconds;
      session_->note(result);
      const size_t done = session_->answer().losses.size();
      // Nothing is allocated after the second step, which makes the recording.
      figures.note_step(seconds, done <= 2 ? bytes_used() : 0);
      if (done == 1) first_step = seconds;
      if (done == 1 && workload_.known) session_->note_gradients();
      return seconds;
    };

    // Every step counts in the training, so the warm-up has a set length, and is one sample.
    bool warm = false;
    const auto sample = [&](double delay) {
      if (warm) return step(delay);
      double seconds = 0;
      while (std::ssize(session_->answer().losses) < warm_up_steps) seconds = step(0);
      return seconds;
    };
    const auto timed = static_cast<int>(task_.steps - warm_up_steps);
    outcome_.timing = context_.measure(
        {.sample = sample,
         .end_warm_up =
             [&] {
               session_->trainer().poison();
               warm = true;
             },
         .parts = {"exposed_communication"},
         .seconds_of_parts = [&] { return std::vector{exposed}; }},
        {.fewest_samples = timed, .most_samples = timed, .most_seconds = 0, .warm_up_seconds = 0});
    outcome_.timing.timer = "host clock";
    outcome_.timing.cold_start = first_step;
    outcome_.timing.warm_up_samples = static_cast<int>(warm_up_steps);
  }

  void describe_implementation() {
    const training::Settings& settings = task_.settings;
    Fields& chosen = outcome_.implementation;
    chosen = {{"recompute", name_of(settings.recompute)},
              {"gradients", std::string(accelbench::name_of(settings.gradient_dtype()))}};
    if (settings.precision == DType::fp8)
      chosen.set("quantised", "the blocks' products, with one scale for each merged matrix");
    chosen.merge(session_->trainer().implementation());
    // The replicas' group is the one that spans the hosts.
    const Communicator* widest =
        communicators_.replicas != nullptr ? communicators_.replicas : communicators_.shards;
    if (widest != nullptr) collective::describe(*widest, outcome_);
  }

  Context& context_;
  ranks::Group& group_;
  const Workload& workload_;
  Task task_;
  std::vector<std::unique_ptr<Communicator>> own_communicators_;
  training::Communicators communicators_;
  std::optional<Session> session_;
  int64_t free_before_ = 0;
  Outcome outcome_;
};

}  // namespace

Outcome run(Context& context, const Workload& workload) { return Run(context, workload).execute(); }

}  // namespace accelbench::train
