#pragma once

#include <memory>
#include <optional>
#include <string>

#include "bench/outcome.hpp"
#include "device/device.hpp"
#include "host/topology.hpp"

namespace accelbench::transfer {

/// Host memory as a case asks for it.
struct HostMemoryKind {
  bool pinned = true;
  host::NumaPlacement placement = host::NumaPlacement::local;
};

host::Locality locality_of(const Device& device);
/// Why `Device::pin` leaves memory pageable on this device; empty if it does not.
std::string why_unpinned(const Device& device);

/// One end of a copy. Its methods are for set-up and checks, and all block.
class Endpoint : public Handle {
 public:
  static std::unique_ptr<Endpoint> on_device(Device& device, int64_t bytes);
  static std::unique_ptr<Endpoint> on_host(Device& near, int64_t bytes, HostMemoryKind kind);

  /// Null for device memory.
  virtual std::byte* host_address() const { return nullptr; }
  /// Empty for host memory.
  virtual View device_view() const { return {}; }

  virtual void fill(const Synthetic& pattern) = 0;
  virtual void poison() = 0;
  virtual void flip_random_bit(int64_t offset, int64_t bytes, uint64_t draw) = 0;
  /// Whether the bytes from `offset` on, a multiple of 4 KiB, are the pattern's first. A failure
  /// names `what`. Every call has the same `bytes`.
  virtual void compare(const Synthetic& pattern, int64_t offset, int64_t bytes,
                       const std::string& what, Check& check) = 0;

  /// "device 0 memory" or "pinned host memory".
  virtual std::string name() const = 0;
  /// For host memory, where its pages really are.
  virtual Fields placement() const { return {}; }
};

}  // namespace accelbench::transfer
