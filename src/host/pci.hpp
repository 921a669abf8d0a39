#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/fields.hpp"

// The PCI devices that matter to a run, as sysfs shows them under `root`.
namespace accelbench::host {

struct PciDevice {
  /// Its folder, which lies inside those of the bridges above it.
  std::string folder;

  std::string address() const;
  /// Empty if it cannot be read.
  std::string attribute(const std::string& name) const;
  /// Empty if none is bound.
  std::string driver() const;
  std::optional<int> numa_node() const;
  /// From the root port down.
  std::vector<PciDevice> bridges() const;
  /// The port that it is plugged into, above any bridges of its own vendor's on the card.
  std::optional<PciDevice> slot() const;
  /// What its link can do at best; 0 if that cannot be read.
  int max_generation() const;
  int max_width() const;
  /// Whether ACS sends peers' traffic up to the processor. Only root can read that.
  std::optional<bool> redirects_peers() const;

  bool operator==(const PciDevice&) const = default;
};

struct Accelerator : PciDevice {
  /// The back end that drives it.
  std::string backend;
};

struct RdmaNic : PciDevice {
  std::string name;
};

/// Both are sorted.
std::vector<Accelerator> accelerators_in(const std::string& root = "");
std::vector<RdmaNic> rdma_nics_in(const std::string& root = "");

/// How many accelerators there are, and each RDMA port, as `core/health_fields.hpp` names them.
Fields pci_facts(const std::string& root = "");

}  // namespace accelbench::host
