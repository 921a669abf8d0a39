#include "harness/group_timing.hpp"

#include <algorithm>

#include "core/statistics.hpp"
#include "device/communicator.hpp"
#include "device/device.hpp"
#include "device/stream_timer.hpp"
#include "ranks/group.hpp"

namespace accelbench {
namespace {

/// The part of a sample before a rank's first step.
constexpr const char* kLateness = "lateness";

class GroupSampler {
 public:
  GroupSampler(Context& context, Stream& stream, const GroupWork& work)
      : group_(context.group()),
        stream_(stream),
        work_(work),
        ready_(context.device().create_event()),
        marks_(work.steps.size() + 1) {
    for (auto& mark : marks_) mark = context.device().create_event();
  }

  void run_untimed() {
    for (const GroupWork::Step& step : work_.steps) step.enqueue();
    wait();
  }

  double sample(double delay) {
    was_delayed_ = delay > 0;
    {
      std::optional<StreamHold> hold;
      if (work_.held) hold.emplace(stream_);
      stream_.record(*marks_.front());
      if (was_delayed_) {
        stream_.pause(delay);
        stream_.record(*ready_);
      }
      for (size_t i = 0; i < work_.steps.size(); ++i) {
        work_.steps[i].enqueue();
        stream_.record(*marks_[i + 1]);
      }
      if (work_.held) group_.barrier();
    }
    wait();
    return marks_.back()->seconds_since(*marks_.front());
  }

  std::vector<std::string> parts() const {
    std::vector<std::string> names{kLateness};
    for (const GroupWork::Step& step : work_.steps) {
      if (!step.name.empty()) names.push_back(step.name);
    }
    return names;
  }

  std::vector<double> seconds_of_parts() const {
    std::vector<double> seconds{was_delayed_ ? ready_->seconds_since(*marks_.front()) : 0};
    for (size_t i = 0; i < work_.steps.size(); ++i) {
      if (!work_.steps[i].name.empty()) seconds.push_back(marks_[i + 1]->seconds_since(*marks_[i]));
    }
    return seconds;
  }

 private:
  void wait() {
    if (work_.communicator != nullptr) return work_.communicator->wait(stream_);
    stream_.synchronize();
  }

  ranks::Group& group_;
  Stream& stream_;
  const GroupWork& work_;
  std::unique_ptr<Event> ready_;
  std::vector<std::unique_ptr<Event>> marks_;
  bool was_delayed_ = false;
};

void add_steps(const Timing& timing, std::vector<double> Timing::Part::* whose,
               std::vector<Metric>& metrics) {
  for (const Timing::Part& part : timing.parts) {
    if (part.name != kLateness)
      metrics.push_back(time_metric(median(part.*whose), part.name + "_time"));
  }
}

}  // namespace

Timing measure_together(Context& context, Stream& stream, const GroupWork& work, StopRule rule) {
  GroupSampler sampler(context, stream, work);
  context.enter_phase("connecting");
  sampler.run_untimed();
  Timing timing = context.measure({.sample = [&](double delay) { return sampler.sample(delay); },
                                   .poison = work.poison,
                                   .calls_per_sample = work.calls_per_sample,
                                   .parts = sampler.parts(),
                                   .seconds_of_parts = [&] { return sampler.seconds_of_parts(); }},
                                  rule);
  timing.timer =
      work.held && !stream.hold_expired() ? "device events" : "device events, stream not held";
  return timing;
}

std::vector<Metric> step_metrics(const Timing& timing) {
  std::vector<Metric> metrics;
  add_steps(timing, &Timing::Part::slowest, metrics);
  return metrics;
}

std::vector<Metric> own_metrics(const Timing& timing) {
  const Timing::Part& lateness = timing.part(kLateness);
  std::vector<double> waiting(timing.samples.size());
  std::vector<double> working(timing.samples.size());
  std::ranges::transform(lateness.slowest, lateness.own, waiting.begin(), std::minus{});
  std::ranges::transform(timing.samples, waiting, working.begin(), std::minus{});
  std::vector<Metric> metrics{time_metric(median(timing.own_samples)),
                              time_metric(median(working), "compute_time"),
                              time_metric(median(waiting), "wait_time")};
  add_steps(timing, &Timing::Part::own, metrics);
  return metrics;
}

}  // namespace accelbench
