#include "bench/timing.hpp"

#include <algorithm>
#include <climits>
#include <cmath>
#include <numeric>
#include <stdexcept>

#include "core/statistics.hpp"

namespace accelbench {

double Timing::median() const { return accelbench::median(samples); }

double Timing::typical() const {
  if (!by_mean) return median();
  return std::reduce(samples.begin(), samples.end()) / static_cast<double>(samples.size());
}

double Timing::noise() const {
  if (!by_mean || samples.size() < 2) return relative_noise(samples);
  const double mean = typical();
  double squares = 0;
  for (const double sample : samples) squares += (sample - mean) * (sample - mean);
  const auto count = static_cast<double>(samples.size());
  return std::sqrt(squares / (count - 1) / count) / mean;
}

const Timing::Part& Timing::part(std::string_view name) const {
  const auto found = std::ranges::find(parts, name, &Part::name);
  if (found == parts.end()) throw std::logic_error("no part was timed as " + std::string(name));
  return *found;
}

void Timing::add_in_series(const Timing& round) {
  if (samples.empty()) {
    *this = round;
    own_samples.clear();
    parts.clear();
    return;
  }
  samples.resize(std::min(samples.size(), round.samples.size()));
  std::ranges::transform(samples, round.samples, samples.begin(), std::plus{});
  cold_start += round.cold_start;
  warm_up_samples += round.warm_up_samples;
  warm_up_seconds += round.warm_up_seconds;
}

StopRule StopRule::bursts() {
  // The power controller cuts the clock at some point in a burst, or misses it. The mean of 5 s of
  // such bursts is as precise as the median of 8 s.
  return {.most_seconds = 5,
          .noise_target = 0.003,
          .by_mean = true,
          .samples_for_noise = 12,
          .warm_up_seconds = 0,
          .rest_factor = 1.5};
}

StopRule StopRule::sustained(double seconds) {
  return {.fewest_samples = 1,
          .most_samples = INT_MAX,
          .fewest_calls = 0,
          .most_seconds = seconds,
          .samples_for_noise = INT_MAX,
          .warm_up_seconds = 0};
}

const char* StopRule::reached(const Timing& timing, double elapsed) const {
  const int64_t count = std::ssize(timing.samples);
  if (count < fewest_samples) return nullptr;
  if (count >= most_samples) return "sample_limit";
  if (const int64_t calls = count * timing.calls_per_sample;
      calls < fewest_calls &&
      elapsed / static_cast<double>(calls) < seconds_for_calls / static_cast<double>(fewest_calls))
    return nullptr;
  if (elapsed >= most_seconds) return "time_limit";
  if (count >= samples_for_noise && elapsed >= seconds_for_noise && timing.noise() <= noise_target)
    return "noise_target";
  return nullptr;
}

}  // namespace accelbench
