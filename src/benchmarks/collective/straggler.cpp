#include "benchmarks/collective/straggler.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/clock.hpp"
#include "core/statistics.hpp"
#include "device/device.hpp"
#include "device/stream_timer.hpp"
#include "ranks/group.hpp"

namespace accelbench::collective {
namespace {

// A rank must stand out in every one of these rounds. A sound group stops after the first.
constexpr int kRounds = 7;
constexpr double kLeastShareOfCall = 0.1;
constexpr double kMostShareOfCall = 0.9;

/// Ranks leave a barrier up to its own length apart, which would look like work.
double barrier_seconds(ranks::Group& group) {
  std::vector<double> seconds(5);
  for (double& each : seconds) {
    const Stopwatch clock;
    group.barrier();
    each = clock.seconds();
  }
  return group.largest({median(seconds)}).front();
}

double lower_median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[(values.size() - 1) / 2];
}

}  // namespace

std::vector<double> measure_stragglers(Context& context, Communicator& communicator, Stream& stream,
                                       const std::function<void()>& enqueue_call,
                                       double call_seconds) {
  ranks::Group& group = context.group();
  const double skew = barrier_seconds(group);
  const double head_start = 1.25 * call_seconds + 2 * skew;
  StreamTimer timer(context.device(), stream);
  // Loading this kernel could wait for a held stream.
  stream.pause(skew);
  stream.synchronize();
  const auto take_turn = [&](bool starts_last) {
    {
      const StreamHold hold(stream);
      if (starts_last) stream.pause(head_start);
      timer.start();
      enqueue_call();
      timer.stop();
      group.barrier();
    }
    communicator.wait(stream);
    return timer.seconds();
  };

  // This rank's times when it started last, for each bit.
  std::vector<std::vector<double>> times(std::bit_width(static_cast<unsigned>(group.size() - 1)));
  std::vector<double> quickest;
  double margin = 0;
  for (int round = 0; round < kRounds; ++round) {
    double own = HUGE_VAL;
    for (size_t bit = 0; bit < times.size(); ++bit) {
      for (const int last : {0, 1}) {
        const bool starts_last = (group.rank() >> bit & 1) == last;
        const double seconds = take_turn(starts_last);
        if (starts_last) times[bit].push_back(seconds);
      }
      own = std::min(own, std::ranges::min(times[bit]));
    }
    quickest = group.values_of_all(own);
    const double usual = lower_median(quickest);
    margin = std::max(kLeastShareOfCall * std::max(call_seconds, usual), 2 * skew);
    if (std::ranges::max(quickest) - usual <= margin) return std::vector<double>(group.size());
  }

  // A rank's best time is held against the others' typical one, so that noise accuses nobody.
  double typical = HUGE_VAL;
  for (const std::vector<double>& each : times) typical = std::min(typical, median(each));
  const double usual = lower_median(group.values_of_all(typical));
  for (double& each : quickest)
    each = each - usual > margin ? std::min(each - usual, kMostShareOfCall * call_seconds) : 0;
  return quickest;
}

}  // namespace accelbench::collective
