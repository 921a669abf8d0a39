#pragma once

#include "results/run.hpp"

namespace accelbench::analysis {

/// The hardware whose speed a benchmark's figures show.
enum class Part {
  device,
  /// Between a device and its host's memory.
  host_link,
  /// Between devices: within a host, or over the network where the ranks span hosts.
  fabric,
};

/// What a verdict needs to know of a benchmark. Nothing else in a verdict reads its name.
struct Workload {
  Part part = Part::device;
  /// Whether it only copies, which a simulated device has no link for.
  bool is_copy = false;
  /// Whether its ranks wait for each other.
  bool is_synchronous = false;
  /// Whether some rank finishes early by design, as a broadcast's root does.
  bool is_one_sided = false;
  /// A switch, or a tree on two hosts, can carry one faster than the links' own rate.
  bool is_all_reduce = false;
};

const Workload& workload_of(const results::Case& work);

}  // namespace accelbench::analysis
