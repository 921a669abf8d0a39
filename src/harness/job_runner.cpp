#include "harness/job_runner.hpp"

#include <fmt/core.h>

#include "core/clock.hpp"
#include "core/error.hpp"
#include "device/loader.hpp"
#include "harness/context.hpp"

namespace accelbench {

JobRunner::JobRunner(const std::string& backend, int simulated_devices, Announce announce)
    : announce_(std::move(announce)), inventory_{.backend = backend} {
  try {
    backend_ = load_backend(backend, simulated_devices);
    inventory_.libraries = backend_->libraries();
    inventory_.devices = backend_->devices();
  } catch (const std::exception& error) {
    inventory_.problem = error.what();
  }
}

void JobRunner::take_place(const Roster& roster, int rank) {
  inventory_.devices = roster.inventory_of(roster.places.at(rank).host).devices;
  if (std::ranges::any_of(roster.places, &ranks::Place::shares_device))
    backend_->allow_shared_devices(rank, roster.hosts.size() == 1);
}

Share JobRunner::run(const Job& job, ranks::Group* group) {
  Share share;
  try {
    measure(job, group, share);
  } catch (const DoesNotFit& problem) {
    share.failure = {Status::unsupported, problem.what(), /*does_not_fit=*/true};
  } catch (const Unsupported& problem) {
    share.failure = {Status::unsupported, problem.what()};
  } catch (const std::bad_alloc&) {
    share.failure = {Status::unsupported, "the host ran out of memory", /*does_not_fit=*/true};
  } catch (const std::exception& error) {
    share.failure = {Status::error, error.what()};
  }
  return share;
}

void JobRunner::close_devices() {
  communicator_.reset();
  opened_.clear();
}

std::vector<Device*> JobRunner::open(const Job& job, const ranks::Group* group) {
  if (const Value* wanted = job.work.params.find("devices");
      wanted != nullptr && std::get<int64_t>(*wanted) > std::ssize(job.devices)) {
    throw Unsupported(fmt::format("the case needs {} devices, and the run has {}", to_text(*wanted),
                                  job.devices.size()));
  }
  const std::vector<DeviceInfo>& visible = backend_->devices();
  std::vector<Device*> devices;
  for (const int index :
       group != nullptr ? std::vector{group->places()[group->rank()].device} : job.devices) {
    const std::string& uuid = inventory_.devices.at(index).uuid;
    const auto own = uuid.empty() ? visible.begin() + index
                                  : std::ranges::find(visible, uuid, &DeviceInfo::uuid);
    if (own == visible.end())
      throw Unsupported(fmt::format("the launcher hides device {} from this rank", index));
    if (!opened_[index]) opened_[index] = backend_->open(own->index);
    devices.push_back(opened_[index].get());
  }
  return devices;
}

/// A trace with only the host's spans is still worth having.
std::unique_ptr<Tracer> JobRunner::start_tracing() {
  try {
    return backend_->start_tracing();
  } catch (const Unsupported& problem) {
    if (!std::exchange(warned_of_tracing_, true))
      fmt::print(stderr, "The trace will have no device spans: {}\n", problem.what());
    return nullptr;
  }
}

void JobRunner::measure(const Job& job, ranks::Group* group, Share& share) {
  const Benchmark& benchmark = benchmark_named(job.work.benchmark);
  std::vector<Device*> devices = open(job, group);
  const std::unique_ptr<Tracer> tracer = job.tracing ? start_tracing() : nullptr;
  const bool spared = group != nullptr && !job.injection.strikes(group->rank());
  const double start = host_seconds();
  // A plan from an earlier release lacks the parameters that were added since.
  Context context(benchmark.with_defaults(job.work.params), std::move(devices),
                  {.injection = spared ? Injection{} : job.injection,
                   .tracing = job.tracing,
                   .announce = announce_,
                   .group = group,
                   .communicator = group != nullptr ? &communicator_ : nullptr,
                   .timeout = job.timeout,
                   .launch = job.launch});
  share.outcome = benchmark.run(context);
  share.outcome.check.add(context.check_of_samples());
  // Where a device has no timer, its events hold the host's time.
  if (context.device().info().details.is("timer", "host clock"))
    share.outcome.timing.timer = "host clock";
  share.conditions = context.conditions();
  if (!job.tracing) return;

  share.spans = context.take_spans();
  share.spans.push_back({.name = job.work.benchmark + " " + job.work.label,
                         .category = "host",
                         .start = start,
                         .end = host_seconds()});
  if (tracer) std::ranges::move(tracer->finish(), std::back_inserter(share.spans));
}

}  // namespace accelbench
