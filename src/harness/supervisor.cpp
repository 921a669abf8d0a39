#include "harness/supervisor.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "core/clock.hpp"
#include "core/install.hpp"
#include "harness/recording.hpp"
#include "harness/worker.hpp"
#include "host/description.hpp"
#include "report/progress.hpp"

namespace accelbench {
namespace {

constexpr double kLeaveSeconds = 10;
constexpr const char* kStarting = "starting";

}  // namespace

Supervisor::Supervisor(std::string backend, int simulated_devices)
    : backend_(std::move(backend)), simulated_devices_(simulated_devices) {
  inventory_ = start_worker();
}

Inventory Supervisor::start_worker() {
  output_.phase = kStarting;
  worker_ = std::make_unique<ChildProcess>(
      std::vector<std::string>{install::executable(), kWorkerCommand},
      ChildProcess::Options{.socket = kWorkerSocket});
  worker_->send(dump({{"backend", backend_}, {"simulated_devices", simulated_devices_}}));
  const std::optional<Json> reply = receive(host_seconds() + kStartSeconds);
  return reply ? inventory_from(reply->at("inventory"))
               : Inventory{.backend = backend_, .problem = post_mortem(kStartSeconds)};
}

std::optional<Json> Supervisor::receive(double deadline) {
  try {
    const std::optional<std::string> line = worker_->receive(deadline, output_.listener());
    return line ? std::optional(parse_json(*line, "the worker's message")) : std::nullopt;
  } catch (const Interrupted&) {
    worker_.reset();
    output_.progress = nullptr;
    throw;
  }
}

std::string Supervisor::post_mortem(double patience, int rank) {
  const bool crashed = worker_->has_closed();
  const std::string ending = worker_->stop(crashed ? kLeaveSeconds : 0, output_.listener());
  worker_.reset();
  const std::string who = fmt::format("the worker (host {}, rank {})", host::name(), rank);
  return (crashed ? fmt::format("crash: {} {} in phase '{}'", who, ending, output_.phase)
                  : fmt::format("hang: {} passed its timeout of {} s in phase '{}', and {}", who,
                                patience, output_.phase, ending)) +
         output_.last_words();
}

void Supervisor::retire_worker() {
  if (worker_) worker_->stop(kLeaveSeconds, output_.listener());
  worker_.reset();
}

JobResult Supervisor::run(const Job& job, report::Progress& progress) {
  output_.progress = &progress;
  output_.last_printed.clear();
  const auto finish = [&](JobResult result) {
    // A device's errors are often sticky, so the next job gets a clean process.
    if (result.record.status == Status::error) retire_worker();
    output_.progress = nullptr;
    return result;
  };
  const auto error = [&](std::string reason) {
    return finish({record_without_figures(job, inventory_, Status::error, std::move(reason))});
  };

  if (!worker_) {
    const Inventory now = start_worker();
    if (!now.problem.empty()) return error("the back end no longer starts: " + now.problem);
    if (!std::ranges::equal(now.devices, inventory_.devices, {}, &DeviceInfo::uuid,
                            &DeviceInfo::uuid)) {
      return error("the devices have changed since the run began");
    }
  }

  output_.phase = kStarting;
  worker_->send(dump({{"job", json_of(job)}}));
  double deadline = host_seconds() + kStartSeconds;
  while (std::optional<Json> message = receive(deadline)) {
    if (message->contains("record")) return finish(job_result_from(std::move(*message)));
    if (output_.phase == kStarting) deadline = host_seconds() + job.timeout;
    output_.phase = message->at("phase");
    progress.show(output_.phase);
  }
  return error(post_mortem(output_.phase == kStarting ? kStartSeconds : job.timeout, job.rank));
}

}  // namespace accelbench
