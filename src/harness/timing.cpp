#include "harness/timing.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <climits>
#include <cmath>

#include "core/clock.hpp"
#include "core/error.hpp"
#include "core/statistics.hpp"

namespace accelbench {

StopRule StopRule::bursts() {
  return {.most_seconds = 8,
          .noise_target = 0.003,
          .samples_for_noise = 12,
          .warm_up_seconds = 0,
          .rest_factor = 1.5};
}

StopRule StopRule::sustained(double seconds) {
  return {.fewest_samples = 1,
          .most_samples = INT_MAX,
          .most_seconds = seconds,
          .samples_for_noise = INT_MAX,
          .warm_up_seconds = 0};
}

const char* StopRule::reached(const std::vector<double>& samples, double elapsed) const {
  const int64_t count = std::ssize(samples);
  if (count < fewest_samples) return nullptr;
  if (count >= most_samples) return "sample_limit";
  if (elapsed >= most_seconds) return "time_limit";
  if (count >= samples_for_noise && elapsed >= seconds_for_noise &&
      relative_noise(samples) <= noise_target)
    return "noise_target";
  return nullptr;
}

double warm_up(const TimedWork& work, const StopRule& rule, Timing& timing,
               const Slowest& slowest) {
  const Stopwatch clock;
  double seconds = work.sample(0);
  timing.cold_start = seconds / static_cast<double>(work.calls_per_sample);
  timing.warm_up_samples = 1;
  while (slowest({clock.seconds()}).front() <
         (timing.warm_up_samples < 2 ? rule.most_seconds : rule.warm_up_seconds)) {
    seconds = work.sample(0);
    ++timing.warm_up_samples;
  }
  timing.warm_up_seconds = clock.seconds();
  return seconds;
}

void take_samples(const TimedWork& work, const StopRule& rule, double slowdown,
                  double typical_seconds, const std::function<void(double seconds)>& rest,
                  Timing& timing, const Slowest& slowest) {
  timing.calls_per_sample = work.calls_per_sample;
  const Stopwatch clock;
  const char* limit = nullptr;
  while (limit == nullptr) {
    timing.rest = std::min(rule.rest_factor * typical_seconds, rule.longest_rest);
    if (timing.rest > 0) rest(timing.rest);
    const double delay = slowdown * typical_seconds;
    const double seconds = work.sample(delay);
    if (!std::isfinite(seconds) || seconds <= 0)
      throw DeviceError(fmt::format("invalid measurement: the timer gave {} s", seconds));
    // Follows the undelayed time slowly, so that one stall does not swell the next delay.
    typical_seconds = std::clamp(seconds - delay, typical_seconds / 2, typical_seconds * 1.1);
    timing.samples.push_back(seconds / static_cast<double>(work.calls_per_sample));
    limit = rule.reached(timing.samples, slowest({clock.seconds()}).front());
  }
  timing.stopped_by = limit;
}

}  // namespace accelbench
