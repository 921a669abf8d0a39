#pragma once

#include <string>
#include <vector>

namespace accelbench::host {

/// One thing that `doctor` looks at, and what it found.
struct Checkup {
  /// `absent` is for what this host does not have, and need not.
  enum class State { ok, absent, warning, unknown, problem };

  std::string name;
  /// A device, NIC or library; empty for the whole host.
  std::string subject;
  State state = State::unknown;
  std::string detail;
  std::string remedy;

  /// The subject, the detail and the remedy, as one line.
  std::string sentence() const;
};

const char* name_of(Checkup::State state);

/// A host's problems are kept among its facts in run.json, as in `problem.memlock`.
constexpr const char* kProblemPrefix = "problem.";
std::string problem_field(const Checkup& checkup);

/// Everything that needs no back end: drivers, placement, RDMA, limits, ACS and the IOMMU. The
/// limits are this process's. `root` is for tests with a copy of /sys, /proc and /dev.
std::vector<Checkup> examine_host(const std::string& root = "");

}  // namespace accelbench::host
