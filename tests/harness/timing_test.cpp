#include <future>

#include "core/clock.hpp"
#include "harness/context.hpp"
#include "harness/telemetry.hpp"
#include "support/messages.hpp"

namespace accelbench {
namespace {

Timing measure(const TimedWork& work, const StopRule& rule, const Injection& injection = {}) {
  return Context({}, {}, {.injection = injection}).measure(work, rule);
}

constexpr StopRule kPrompt{.most_seconds = 100, .seconds_for_noise = 0, .warm_up_seconds = 0};

TEST(Timing, ASlowFirstCallIsReportedApart) {
  int calls = 0;
  const Timing timing = measure({[&](double) { return ++calls == 1 ? 10.0 : 0.5; }}, kPrompt);
  EXPECT_EQ(timing.cold_start, 10);
  EXPECT_THAT(timing.samples, testing::Each(0.5));
  EXPECT_EQ(timing.stopped_by, "noise_target");
}

TEST(Timing, OutputsArePoisonedBetweenWarmUpAndTheTimedLoop) {
  std::string order;
  const auto sample = [&](double) {
    order += "s";
    return 1.0;
  };
  measure({.sample = sample, .end_warm_up = [&] { order += "P"; }},
          {.most_samples = 3, .most_seconds = 100, .warm_up_seconds = 0});
  EXPECT_EQ(order, "ssPsss");
}

TEST(Timing, NoisyWorkStopsAtALimitAndSaysWhich) {
  int calls = 0;
  const TimedWork noisy{[&](double) { return 1.0 + ++calls % 7; }};
  const Timing counted = measure(noisy, kPrompt);
  EXPECT_EQ(counted.stopped_by, "sample_limit");
  EXPECT_EQ(counted.samples.size(), 1000U);
  const Timing hurried = measure(noisy, {.most_seconds = 0, .warm_up_seconds = 0});
  EXPECT_EQ(hurried.stopped_by, "time_limit");
  EXPECT_EQ(hurried.samples.size(), 3U);
}

TEST(Timing, ZeroTimeIsInvalid) {
  EXPECT_THAT(message_of<DeviceError>([] { measure({[](double) { return 0.0; }}, kPrompt); }),
              HasSubstr("invalid measurement"));
}

TEST(Timing, SlowAddsItsPercentage) {
  const Timing timing = measure({[](double delay) { return 8 + delay; }, nullptr, 4}, kPrompt,
                                Injection::parse("slow:25"));
  EXPECT_DOUBLE_EQ(timing.median(), 2.5);
}

class ScriptedSensors final : public Sensors {
 public:
  explicit ScriptedSensors(std::function<Reading()> script) : script_(std::move(script)) {}
  Reading read() override { return script_(); }

 private:
  std::function<Reading()> script_;
};

TEST(Telemetry, JudgesTheLoadAndNotTheIdleCardBeforeIt) {
  std::atomic<int64_t> count = 0;
  TelemetrySampler sampler(
      std::make_shared<ScriptedSensors>([&] {
        const int64_t number = count++;
        Reading reading{.gauges = {{"pcie_generation", int64_t{number == 0 ? 1 : 5}}},
                        .counters = {{"ecc_corrected", 700 + 10 * number}}};
        reading.throttle_reasons = std::vector<std::string>(number == 2 ? 1 : 0, "power_cap");
        return reading;
      }),
      60);
  while (count < 4) wait_seconds(1e-3);
  Conditions conditions;
  sampler.finish(conditions);
  EXPECT_THAT(conditions.gauges.at("pcie_generation"), testing::Each(5));
  EXPECT_EQ(conditions.counters.at("ecc_corrected"), 10 * (count - 1));
  EXPECT_EQ(conditions.throttle_reasons, std::set<std::string>{"power_cap"});
}

TEST(Telemetry, BlockedSensorsMeetADeadline) {
  std::promise<void> unblock;
  TelemetrySampler sampler(
      std::make_shared<ScriptedSensors>([blocked = unblock.get_future().share()] {
        blocked.wait();
        return Reading{};
      }),
      0.01);
  sampler.await_baseline();
  Conditions conditions;
  sampler.finish(conditions);
  EXPECT_THAT(conditions.problem, HasSubstr("did not answer"));
  unblock.set_value();
}

}  // namespace
}  // namespace accelbench
