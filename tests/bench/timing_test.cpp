#include <future>

#include "bench/context.hpp"
#include "bench/telemetry.hpp"
#include "os/clock.hpp"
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

TEST(Timing, BurstsInTwoGroupsGiveTheirMean) {
  StopRule rule = StopRule::bursts();
  rule.rest_factor = 0;
  rule.most_samples = 9;
  int calls = 0;
  const Timing timing = measure({[&](double) { return ++calls % 3 == 0 ? 13.0 : 10.0; }}, rule);
  EXPECT_EQ(timing.median(), 10);
  EXPECT_DOUBLE_EQ(timing.typical(), 11);
  EXPECT_DOUBLE_EQ(timing.noise(), 0.5 / 11);
}

/// Notes what it is asked, and finds a problem at one verification.
class Diary final : public TimedOutputs {
 public:
  explicit Diary(int wrong_sample = -1) : wrong_sample_(wrong_sample) {}

  TimedWork work(int64_t calls = 1) {
    return {.sample =
                [this](double /*delay*/) {
                  order += "s";
                  return 1.0;
                },
            .outputs = this,
            .calls_per_sample = calls,
            .end_warm_up = [this] { order += "|"; }};
  }

  void begin_sample() override { order += "p"; }
  void corrupt(int64_t call, uint64_t /*draw*/) override { order += std::to_string(call); }
  int64_t verify(Check& check) override {
    order += "v";
    if (wrong_sample_-- == 0) check.fail("wrong");
    return 1;
  }

  std::string order;

 private:
  int wrong_sample_;
};

constexpr StopRule kThreeSamples{.most_samples = 3, .most_seconds = 100, .warm_up_seconds = 0};

TEST(Timing, EverySampleIsPoisonedAndVerifiedAndTheTimedOnesAreCounted) {
  Diary diary;
  Context context({}, {}, {});
  context.measure(diary.work(4), kThreeSamples);
  EXPECT_EQ(diary.order, "psvpsv|psvpsvpsv");
  EXPECT_EQ(context.check_of_samples().timed_calls, 12);
  EXPECT_EQ(context.check_of_samples().verified_calls, 3);
}

TEST(Timing, AWrongOutputEndsTheSampling) {
  Diary diary(3);
  EXPECT_EQ(measure(diary.work(), kPrompt).samples.size(), 2U);
}

TEST(Timing, CorruptionStrikesOneTimedCallThatChangesWithTheLaunch) {
  std::set<std::string> orders;
  for (int launch = 0; launch < 100; ++launch) {
    Diary diary;
    Context({}, {}, {.injection = Injection::parse("corrupt"), .launch = launch})
        .measure(diary.work(4), kThreeSamples);
    EXPECT_THAT(diary.order, testing::MatchesRegex("psvpsv\\|(psv)*ps[0-3]v(psv)*"));
    orders.insert(diary.order);
  }
  EXPECT_EQ(orders.size(), 3U * 4);
}

TEST(Timing, QuietWorkGoesOnUntilARareFaultWouldHaveShown) {
  EXPECT_EQ(measure(Diary().work(), kPrompt).samples.size(), 150U);
  EXPECT_EQ(measure(Diary().work(50), kPrompt).samples.size(), 10U);
}

TEST(Timing, NoisyWorkStopsAtALimitAndSaysWhich) {
  int calls = 0;
  const TimedWork noisy{[&](double) { return 1.0 + ++calls % 7; }};
  const Timing counted = measure(noisy, kPrompt);
  EXPECT_EQ(counted.stopped_by, "sample_limit");
  EXPECT_EQ(counted.samples.size(), 1000U);
  const Timing hurried =
      measure(noisy, {.seconds_for_calls = 0, .most_seconds = 0, .warm_up_seconds = 0});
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
