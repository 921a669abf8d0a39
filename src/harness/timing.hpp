#pragma once

#include <functional>

#include "harness/outcome.hpp"

namespace accelbench {

/// When the timed loop ends. The limits are tried in the order they stand here.
struct StopRule {
  /// Never fewer, whatever the time.
  int fewest_samples = 3;
  int most_samples = 1000;
  double most_seconds = 1;
  /// The standard error of the median, over the median.
  double noise_target = 0.005;
  /// The noise is believed only after this much.
  int samples_for_noise = 10;
  double seconds_for_noise = 0.1;

  /// Warm-up takes two samples and this long, unless one sample takes `most_seconds`.
  double warm_up_seconds = 0.05;

  /// Before each sample the device rests for this many times a sample's length.
  double rest_factor = 0;
  double longest_rest = 0.25;

  /// For long samples that must each begin with the device under its power cap.
  static StopRule bursts();
  /// Keeps the device busy for this long, however quiet the samples are.
  static StopRule sustained(double seconds);
  /// The limit that has been reached, or null.
  const char* reached(const std::vector<double>& samples, double elapsed) const;
};

/// The work that a benchmark times.
struct TimedWork {
  /// Runs it once and returns the seconds it took. `delay` is an injected slowdown, to be spent
  /// inside the timed region; it is zero otherwise.
  std::function<double(double delay)> sample;
  /// Spoils the outputs after warm-up, so that only timed work can pass the check.
  std::function<void()> poison;
  int64_t calls_per_sample = 1;
  /// Names for other times that each sample gives, and the seconds of each in the latest one.
  std::vector<std::string> parts;
  std::function<std::vector<double>()> seconds_of_parts;
};

/// Each element's largest value on any rank, which is how ranks come to the same decisions.
using Slowest = std::function<std::vector<double>(const std::vector<double>& own)>;

/// Returns a typical sample's seconds, and notes the warm-up in `timing`.
double warm_up(const TimedWork& work, const StopRule& rule, Timing& timing,
               const Slowest& slowest = std::identity{});

/// Throws DeviceError if a sample takes no time, which cannot be true.
/// `rest` is called to wait out each of the rule's rests.
void take_samples(const TimedWork& work, const StopRule& rule, double slowdown,
                  double typical_seconds, const std::function<void(double seconds)>& rest,
                  Timing& timing, const Slowest& slowest = std::identity{});

}  // namespace accelbench
