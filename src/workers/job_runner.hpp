#pragma once

#include <map>
#include <vector>

#include "bench/telemetry.hpp"
#include "device/backend.hpp"
#include "device/communicator.hpp"
#include "device/device_info.hpp"
#include "workers/recording.hpp"

namespace accelbench {

/// Adds what the kernel knows of each card to its details: the Xids in its log, a slower slot, and
/// that it has left the bus. `root` is for tests with a copy of /sys, /proc and /dev.
void add_system_view(std::vector<DeviceInfo>& devices, const std::string& root = "");

/// The part of a worker that loads a back end and runs benchmarks on it.
class JobRunner {
 public:
  using Announce = std::function<void(const char* phase)>;

  /// The inventory says if loading failed.
  JobRunner(const std::string& backend, int simulated_devices, Announce announce);

  /// Jobs name devices by their index here.
  const Inventory& inventory() const { return inventory_; }
  /// For a rank: takes its host's numbering of devices, and prepares for ranks that share one.
  void take_place(const Placement& placement, ranks::Group& ranks);

  /// This process's share of a job: all of it, unless `group` has other ranks. It never throws.
  Share run(const Job& job, ranks::Group* group = nullptr);
  /// Runs a job for all the ranks of a host, each on a thread, and gives `finish` its result. If a
  /// rank is left waiting for one that has thrown, the process then ends.
  void run_on_threads(const Job& job, const Placement& placement,
                      const std::function<void(JobResult)>& finish);

  /// The next job opens its devices and connects its ranks afresh.
  void close_devices();

 private:
  JobRunner(const JobRunner& of_process, Announce announce)
      : announce_(std::move(announce)),
        inventory_(of_process.inventory_),
        backend_(of_process.backend_) {}

  /// The back end's own index of one of the host's devices. Throws Unsupported.
  int own_index(int index) const;
  std::vector<Device*> open(const Job& job, const std::vector<int>& indices, Share& share);
  std::vector<Incidents> incidents_of(const std::vector<int>& indices, bool of_links_too);
  std::unique_ptr<Tracer> start_tracing();
  void measure(const Job& job, const std::vector<int>& indices, ranks::Group* group, Share& share);

  Announce announce_;
  Inventory inventory_;
  std::shared_ptr<Backend> backend_;
  std::map<int, std::unique_ptr<Device>> opened_;
  std::unique_ptr<Communicator> communicator_;
  CoolDown cool_down_;
  bool warned_of_tracing_ = false;
};

}  // namespace accelbench
