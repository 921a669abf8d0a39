#include "harness/supervisor.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "core/clock.hpp"
#include "core/error.hpp"
#include "core/install.hpp"
#include "core/text.hpp"
#include "device/loader.hpp"
#include "device/pjrt_search.hpp"
#include "harness/recording.hpp"
#include "harness/worker.hpp"
#include "host/description.hpp"
#include "host/pci.hpp"
#include "report/progress.hpp"

namespace accelbench {
namespace {

constexpr double kLeaveSeconds = 10;
constexpr const char* kStarting = "starting";

bool hides_devices(const char* variable) {
  const char* visible = std::getenv(variable);
  return visible != nullptr && (trim(visible).empty() || trim(visible) == "-1");
}

/// From the bus, because the usual faults are a missing driver and a missing permission. Instinct
/// cards are processing accelerators there, which no display adapter is.
bool has_amd_accelerator() {
  constexpr std::array kVariables{"ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES",
                                  "CUDA_VISIBLE_DEVICES"};
  return std::ranges::none_of(kVariables, hides_devices) &&
         std::ranges::any_of(host::accelerators_in(), [](const host::Accelerator& card) {
           return card.backend == "hip" && card.attribute("class").starts_with("0x12");
         });
}

/// What this host has that the back end should have driven; empty if nothing.
std::string accelerator_for(const std::string& backend) {
  if (backend == "cuda" && host::has_nvidia_device() && !hides_devices("CUDA_VISIBLE_DEVICES"))
    return "an NVIDIA GPU";
  if (backend == "hip" && has_amd_accelerator()) return "an AMD accelerator";
  if (backend != "pjrt") return "";
  if (has_tpu()) return "a TPU";
  const char* plugin = std::getenv(kPjrtPluginVariable);
  return plugin != nullptr && *plugin != '\0' ? "a PJRT plug-in named" : "";
}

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

void require_backend_name(const std::string& backend) {
  std::vector<std::string> valid = backend_names();
  valid.insert(valid.begin(), "auto");
  if (std::ranges::find(valid, backend) == valid.end())
    throw UsageError("--backend: " + unknown_word("back end", backend, valid));
}

std::unique_ptr<Supervisor> supervise(const std::string& backend, int simulated_devices) {
  require_backend_name(backend);
  const bool automatic = backend == "auto";
  std::string problem;
  for (const std::string& name : automatic ? backend_names() : std::vector{backend}) {
    auto supervisor = std::make_unique<Supervisor>(name, simulated_devices);
    if (supervisor->inventory().problem.empty()) return supervisor;
    problem =
        fmt::format("the {} back end is not available: {}", name, supervisor->inventory().problem);
    if (const std::string unused = accelerator_for(name); automatic && !unused.empty()) {
      throw UsageError(
          fmt::format("this host has {}, but {}. To measure the CPU instead, pass --backend cpu",
                      unused, problem));
    }
  }
  throw UsageError(problem);
}

}  // namespace accelbench
