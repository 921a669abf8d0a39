#include <algorithm>
#include <atomic>
#include <cmath>
#include <deque>

#include "benchmarks/soak/lane.hpp"
#include "benchmarks/soak/shuttle.hpp"
#include "core/clock.hpp"
#include "core/error.hpp"
#include "core/statistics.hpp"
#include "core/thread_team.hpp"
#include "core/units.hpp"
#include "harness/benchmark.hpp"
#include "harness/context.hpp"
#include "harness/telemetry.hpp"

namespace accelbench::soak {
namespace {

constexpr double kShareOfFreeMemory = 0.95;
constexpr int64_t kAutoSizeOnHost = 256 * kMiB;
constexpr double kFewestSlices = 4;
constexpr double kMostSlices = 200;

using Series = std::map<std::string, std::vector<double>>;

int64_t blocks_for(const Fields& params, Device& device, const Recipe& recipe) {
  int64_t bytes = kAutoSizeOnHost;
  if (!params.is("size", "auto")) {
    bytes = params.integer("size");
  } else if (!device.info().is_host) {
    bytes = static_cast<int64_t>(kShareOfFreeMemory * static_cast<double>(device.free_memory()) -
                                 recipe.device_bytes());
  }
  return std::max<int64_t>(bytes / recipe.block_bytes, recipe.lanes);
}

/// Everything that runs on one device, and its history.
class Load {
 public:
  Load(Device& device, const Recipe& recipe, int64_t blocks)
      : device_(device),
        recipe_(recipe),
        source_(device, recipe.block_bytes),
        team_(recipe.lanes + recipe.shuttles) {
    for (int lane = 0; lane < recipe.lanes; ++lane) {
      const int64_t first = blocks * lane / recipe.lanes;
      lanes_.emplace_back(device, recipe, source_, first,
                          blocks * (lane + 1) / recipe.lanes - first, blocks);
    }
    for (int i = 0; i < recipe.shuttles; ++i) shuttles_.emplace_back(device, recipe, source_);
    // From here on each stream has work queued while the host compares, and between slices.
    for (Shuttle& shuttle : shuttles_) shuttle.start(0, false);
    for (Lane& lane : lanes_) lane.start(iterations_++, false);
  }

  /// Each stream iterates until the time is up, and at least once. Returns an iteration's seconds,
  /// with `delay` spent for each.
  double run_slice(double seconds, double delay, bool corrupt) {
    const Stopwatch clock;
    const int64_t before = iterations_;
    team_.run([&](int thread) {
      bool strikes = corrupt && (thread == 0 || thread == recipe_.lanes);
      if (thread >= recipe_.lanes) {
        Shuttle& shuttle = shuttles_[thread - recipe_.lanes];
        do {
          shuttle.start(iterations_, std::exchange(strikes, false));
          shuttle.finish();
        } while (clock.seconds() < seconds);
        return;
      }
      do {
        lanes_[thread].start(iterations_++, std::exchange(strikes, false));
        lanes_[thread].finish();
        if (delay > 0) wait_seconds(delay * recipe_.lanes);
      } while (clock.seconds() < seconds);
    });
    return clock.seconds() / static_cast<double>(iterations_ - before);
  }

  /// The same, as a point of the timeline.
  double record_slice(double seconds, double delay, bool corrupt) {
    std::optional<TelemetrySampler> sampler;
    if (sensors_) sampler.emplace(sensors_).await_baseline();
    const int64_t before = transferred_bytes();
    const Stopwatch clock;
    const double each = run_slice(seconds, delay, corrupt);
    transfer_rates_.push_back(static_cast<double>(transferred_bytes() - before) / clock.seconds());
    Conditions conditions;
    if (sampler) sampler->finish(conditions);
    // Sensors that have blocked once would hold up every slice.
    if (!conditions.problem.empty()) sensors_.reset();

    const size_t point = timeline_["iteration_time"].size();
    const auto note = [&](const std::string& name, double value) {
      timeline_[name].resize(point, NAN);
      timeline_[name].push_back(value);
    };
    note("iteration_time", each);
    note("seconds", host_seconds() - start_);
    note("mismatches", mismatches());
    for (const auto& [name, values] : conditions.gauges) note(name, median(values));
    for (const auto& [name, rise] : conditions.counters) note(name, rise);
    return each;
  }

  /// Compares what is still in flight.
  void drain() {
    for (Lane& lane : lanes_) lane.finish();
    for (Shuttle& shuttle : shuttles_) shuttle.finish();
    timeline_.at("mismatches").back() = mismatches();
  }

  void start_timeline() {
    start_ = host_seconds();
    try {
      sensors_ = device_.sensors();
    } catch (const Unsupported&) {  // NOLINT(bugprone-empty-catch)
      // The record's telemetry gives the reason.
    }
  }

  Tally tally() const {
    Tally all;
    for (const Lane& lane : lanes_) all.add(lane.tally());
    for (const Shuttle& shuttle : shuttles_) all.add(shuttle.tally());
    return all;
  }
  const Source& source() const { return source_; }

  std::vector<Metric> metrics() const {
    const double seconds = median(timeline_.at("iteration_time"));
    double covered = 0;
    for (const Lane& lane : lanes_) covered += static_cast<double>(lane.covered_bytes());
    return {
        flops_metric(recipe_.flops(), seconds),
        bandwidth_metric(static_cast<double>(recipe_.copied_bytes()), seconds, "memory_bandwidth"),
        bandwidth_metric(median(transfer_rates_), 1, "transfer_bandwidth"),
        {"memory_covered", covered / kGiB, "GiB"},
        {"memory_share", 100 * covered / static_cast<double>(device_.info().memory_bytes), "%"}};
  }

  int device_index() const { return device_.info().index; }
  int64_t iterations() const { return iterations_; }
  const Series& timeline() const { return timeline_; }
  Fields implementation() const { return lanes_.front().implementation(); }

 private:
  double mismatches() const { return static_cast<double>(tally().mismatches()); }

  int64_t transferred_bytes() const {
    int64_t bytes = iterations_ * (recipe_.downloaded_bytes() + recipe_.block_bytes);
    for (const Shuttle& shuttle : shuttles_) bytes += shuttle.carried_bytes();
    return bytes;
  }

  Device& device_;
  Recipe recipe_;
  Source source_;
  std::deque<Lane> lanes_;
  std::deque<Shuttle> shuttles_;
  ThreadTeam team_;
  std::atomic<int64_t> iterations_ = 0;
  std::shared_ptr<Sensors> sensors_;
  double start_ = 0;
  Series timeline_;
  std::vector<double> transfer_rates_;
};

void summarise(const std::deque<Load>& loads, const Recipe& recipe, Outcome& outcome) {
  Tally tally;
  int64_t iterations = 0;
  for (size_t i = 0; i < loads.size(); ++i) {
    const Load& load = loads[i];
    tally.add(load.tally());
    iterations += load.iterations();
    for (const auto& [name, values] : load.timeline()) {
      outcome.outputs[name].resize(loads.size());
      outcome.outputs[name][i] = values;
    }
    const std::vector<Metric> own = load.metrics();
    if (loads.size() > 1) outcome.members.push_back({load.device_index(), own});
    if (i == 0) outcome.metrics = own;
    // A group has its weakest device's figures, so that they read alike for any number of them.
    for (size_t m = 0; m < own.size(); ++m)
      outcome.metrics[m].value = std::min(outcome.metrics[m].value, own[m].value);
  }
  outcome.check = tally.check;
  for (const Load& load : loads) load.source().verify(outcome.check);
  outcome.check.method =
      "every block, product and transfer, bit for bit; the first product against float64";
  outcome.check.error = static_cast<double>(tally.mismatches());
  outcome.check.errors = {{"blocks", tally.wrong_blocks},
                          {"products", tally.wrong_products},
                          {"transfers", tally.wrong_transfers}};
  outcome.implementation = loads.front().implementation();
  outcome.implementation.set("streams", int64_t{recipe.lanes + recipe.shuttles});
  outcome.work = {{"flops", recipe.flops()},
                  {"copied_bytes", recipe.copied_bytes()},
                  {"downloaded_bytes", recipe.downloaded_bytes()},
                  {"uploaded_bytes", recipe.block_bytes},
                  {"iterations", iterations}};
  outcome.timing.timer = "host clock";
}

Outcome run(Context& context) {
  const Recipe recipe = Recipe::for_device(context.device().info());
  int64_t blocks = INT64_MAX;
  for (Device* device : context.devices())
    blocks = std::min(blocks, blocks_for(context.params(), *device, recipe));
  const auto devices = static_cast<int>(context.devices().size());
  context.require_memory(static_cast<double>(blocks * recipe.block_bytes) + recipe.device_bytes(),
                         devices * recipe.host_bytes());
  std::deque<Load> loads;
  for (Device* device : context.devices()) loads.emplace_back(*device, recipe, blocks);

  const double duration = context.params().number("duration");
  const double slice = std::clamp(1.0, duration / kMostSlices, duration / kFewestSlices);
  bool is_warm = false;
  bool must_corrupt = context.must_corrupt();
  ThreadTeam team(devices);
  const auto sample = [&](double delay) {
    const bool corrupt = is_warm && std::exchange(must_corrupt, false);
    std::vector<double> seconds(loads.size());
    team.run([&](int i) {
      seconds[i] = is_warm ? loads[i].record_slice(slice, delay, corrupt && i == devices - 1)
                           : loads[i].run_slice(0, 0, false);
    });
    return std::ranges::max(seconds);
  };
  // Every iteration poisons its own outputs, which leaves only the timeline to start here.
  const auto end_warm_up = [&] {
    is_warm = true;
    for (Load& load : loads) load.start_timeline();
  };
  Outcome outcome{.timing = context.measure({.sample = sample, .end_warm_up = end_warm_up},
                                            StopRule::sustained(duration))};
  for (Load& load : loads) load.drain();
  summarise(loads, recipe, outcome);
  return outcome;
}

const Registration kSoak({
    .name = "soak",
    .summary = "Burn-in: arithmetic, memory and transfers at once, checked bit for bit throughout",
    .parameters =
        {seconds_parameter("duration", "60", "how long to hold the load").shown(),
         integer_parameter("devices", "all", "how many are loaded at once", 1, 256).or_word("all"),
         size_parameter(
             "size", "auto",
             "memory to cover on each; auto is nearly all that is free, or 256MiB on cpu",
             int64_t{1} << 48)
             .or_word("auto")},
    .resolve =
        [](Fields& params) {
          if (params.number("duration") <= 0) throw UsageError("soak needs a duration above 0");
        },
    .run = run,
});

}  // namespace
}  // namespace accelbench::soak
