#include <fmt/core.h>

#include "core/clock.hpp"
#include "device/device.hpp"
#include "device/stream_timer.hpp"
#include "harness/benchmark.hpp"
#include "harness/context.hpp"
#include "harness/readback.hpp"

namespace accelbench {
namespace {

constexpr int kLaunchesPerSample = 200;

Outcome run(Context& context) {
  Device& device = context.device();
  const auto buffer = device.allocate(sizeof(uint32_t));
  const auto kernel = device.prepare(ops::Increment{});
  const auto stream = device.create_stream();
  const Arguments counter{{buffer.get()}};
  StreamTimer timer(device, *stream);

  const Stopwatch first_call;
  stream->fill(counter[0], 0, sizeof(uint32_t));
  kernel->launch(*stream, counter);
  stream->synchronize();
  const double cold_start = first_call.seconds();

  const bool round_trip = context.params().is("path", "round_trip");
  const auto launch_all = [&] {
    for (int i = 0; i < kLaunchesPerSample; ++i) {
      kernel->launch(*stream, counter);
      if (round_trip) stream->synchronize();
    }
  };
  const auto program = context.params().is("path", "graph") ? stream->capture(launch_all) : nullptr;
  const auto sample = [&](double delay) {
    const auto work = [&] {
      program ? stream->replay(*program) : launch_all();
      if (delay > 0) stream->pause(delay);
    };
    if (!round_trip) return timer.time(work);
    const Stopwatch clock;
    work();
    stream->synchronize();
    return clock.seconds();
  };
  const auto reset = [&] {
    stream->fill(counter[0], 0, sizeof(uint32_t));
    stream->synchronize();
  };

  Outcome outcome{.timing = context.measure({sample, nullptr, kLaunchesPerSample, reset}),
                  .implementation = kernel->implementation()};
  outcome.timing.cold_start = cold_start;
  outcome.timing.timer = round_trip ? "host clock" : timer.description();

  if (context.must_corrupt()) flip_bit(*stream, counter[0], 0);
  uint32_t counted = 0;
  stream->read(&counted, counter[0], sizeof counted);
  const int64_t launched = std::ssize(outcome.timing.samples) * kLaunchesPerSample;
  outcome.check = {.method = "each launch adds one to a counter",
                   .compared = launched,
                   .error = std::abs(static_cast<double>(counted - launched))};
  if (counted != launched)
    outcome.check.fail(
        fmt::format("{} kernels were launched, and the device counted {}", launched, counted));
  return outcome;
}

const Registration kLaunch({
    .name = "kernel.launch",
    .summary = "Latency of launching a kernel that does almost nothing",
    .parameters = {choice_parameter(
                       "path", {"round_trip", "stream", "graph"},
                       "launch and wait on the host; or back to back in a stream or graph")
                       .shown()},
    .run = run,
});

}  // namespace
}  // namespace accelbench
