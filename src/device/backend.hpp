#pragma once

#include <memory>
#include <string>
#include <vector>

#include "device/device.hpp"

namespace accelbench {

/// A stretch of time on a trace. Times are `host_seconds()`.
struct Span {
  std::string name;
  /// "host", "kernel" or "copy".
  std::string category;
  /// -1 for the host.
  int device = -1;
  /// A stream, or on the host a thread.
  int track = 0;
  double start = 0;
  double end = 0;
  /// -1 unless the run has several ranks.
  int rank = -1;
};

/// Records what the devices really ran, from its creation until `finish`.
class Tracer : public Handle {
 public:
  virtual std::vector<Span> finish() = 0;
};

class Backend : public Handle {
 public:
  /// Never empty; a device's index is its position.
  virtual const std::vector<DeviceInfo>& devices() const = 0;
  virtual std::unique_ptr<Device> open(int index) = 0;
  virtual std::vector<LibraryInfo> libraries() = 0;
  /// Throws Unsupported.
  virtual std::unique_ptr<Tracer> start_tracing() = 0;
  /// The errors that a device has had since the last call, or since the back end was loaded: counts
  /// by their names in `core/health_fields.hpp`. Asking about links takes longer.
  virtual Fields incidents(int /*index*/, bool /*of_links_too*/) { return {}; }
  /// Called on every rank, before any communicator is made, if some ranks share a device.
  virtual void allow_shared_devices(int /*rank*/, bool /*on_one_host*/) {}
  /// Collective, after that and before any device is opened: `index` will be this rank's device.
  virtual void join(Exchange& /*ranks*/, int /*index*/) {}
};

struct BackendOptions {
  /// How many devices a back end that simulates them offers.
  int simulated_devices = 1;
};

}  // namespace accelbench

// What a plug-in exports. The interface is C++, so the loader insists on the program's own version.
extern "C" {
[[gnu::visibility("default")]] const char* accelbench_plugin_version();
/// The caller owns the result. Throws Unsupported if there is no usable device.
[[gnu::visibility("default")]] accelbench::Backend* accelbench_create_backend(
    const accelbench::BackendOptions& options);
}
