#pragma once

#include <functional>

#include "device/stream.hpp"
#include "results/record.hpp"

namespace accelbench {

/// What the timed loop saw. Times are seconds for one call.
struct Timing {
  /// One value for each sample.
  struct Part {
    std::string name;
    /// The largest on any rank.
    std::vector<double> slowest;
    std::vector<double> own;
  };

  /// In a group, the slowest rank's.
  std::vector<double> samples;
  std::vector<double> own_samples;
  std::vector<Part> parts;
  int64_t calls_per_sample = 1;
  /// The very first call, with whatever it had to load.
  double cold_start = 0;
  int warm_up_samples = 0;
  double warm_up_seconds = 0;
  /// The idle time before each sample.
  double rest = 0;
  /// Which limit of the stop rule ended the loop.
  std::string stopped_by;
  /// Which clock took the samples.
  std::string timer;
  /// Whether the data was too small to be rotated out of the cache.
  bool cache_hot = false;

  /// See `StopRule`.
  bool by_mean = false;

  double median() const;
  /// The time that a record gives: the median, or the mean.
  double typical() const;
  /// Its standard error, over itself.
  double noise() const;
  const Part& part(std::string_view name) const;
  /// For work that is timed in rounds: a sample of the whole is one sample of each.
  void add_in_series(const Timing& round);
};

/// What the calls of a sample write. `Context::measure` calls these around every sample, outside
/// the timer, in warm-up too. Most benchmarks use `DeviceOutputs`.
class TimedOutputs : public Handle {
 public:
  /// How many payloads the samples take in turn. That many samples precede the warm-up's clock,
  /// because each may need a slow, first verification.
  virtual int payloads() const { return 1; }

  /// Sees to it that nothing left by an earlier sample can pass: poisons the outputs, or changes
  /// the payload.
  virtual void begin_sample() = 0;

  /// For `--inject corrupt`, just before `verify`: spoils one element that this call of the sample
  /// wrote. The random `draw` picks the element.
  virtual void corrupt(int64_t call, uint64_t draw) = 0;

  /// Returns how many of the sample's calls it verified. A problem in `check` ends the sampling.
  virtual int64_t verify(Check& check) = 0;
};

/// When the timed loop ends. The limits are tried in the order they stand here.
struct StopRule {
  /// Never fewer, whatever the time.
  int fewest_samples = 3;
  int most_samples = 1000;
  /// The next two limits wait for this many calls, if those will be done within this time. A fault
  /// that strikes one call in 20 then shows in more than 999 runs of 1,000.
  int64_t fewest_calls = 150;
  double seconds_for_calls = 2.5;
  double most_seconds = 1;
  double noise_target = 0.005;
  /// For samples that fall into two groups, between which a median would jump.
  bool by_mean = false;
  /// The noise is believed only after this much.
  int samples_for_noise = 10;
  double seconds_for_noise = 0.1;

  /// After a first sample of each payload, warm-up takes one more and this long, unless a sample
  /// takes `most_seconds`.
  double warm_up_seconds = 0.05;

  /// Before each sample the device rests for this many times a sample's length.
  double rest_factor = 0;
  double longest_rest = 0.25;

  /// For long samples that must each begin with the device under its power cap.
  static StopRule bursts();
  /// Keeps the device busy for this long, however quiet the samples are.
  static StopRule sustained(double seconds);
  /// The limit that has been reached, or null.
  const char* reached(const Timing& timing, double elapsed) const;
};

/// The work that a benchmark times.
struct TimedWork {
  /// Runs it once and returns the seconds it took. `delay` is an injected slowdown, to be spent
  /// inside the timed region; it is zero otherwise.
  std::function<double(double delay)> sample;
  /// Verified after every sample. Without any, the case cannot pass.
  TimedOutputs* outputs = nullptr;
  int64_t calls_per_sample = 1;
  /// Optional. It is called before the first timed sample.
  std::function<void()> end_warm_up;
  /// Names for other times that each sample gives, and the seconds of each in the latest one.
  std::vector<std::string> parts;
  std::function<std::vector<double>()> seconds_of_parts;
};

}  // namespace accelbench
