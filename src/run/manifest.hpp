#pragma once

#include "analysis/expectations.hpp"
#include "plan/placement.hpp"
#include "plan/plan.hpp"
#include "results/run_folder.hpp"
#include "workers/recording.hpp"

namespace accelbench {

/// The contents of run.json.
struct Manifest {
  /// A site's profile, as the run was given it.
  struct Profile {
    std::string path;
    std::string text;

    bool empty() const { return path.empty(); }
  };
  /// Of a run in stages.
  struct Acceptance {
    /// Those that decide which records it has.
    std::vector<std::string> options;
    std::vector<std::string> nodes;
    std::vector<std::string> stages;
    results::Switches switches;
  };

  std::string version;
  std::string run_id;
  std::vector<std::string> command;
  std::string started;
  std::vector<HostReport> hosts;
  std::optional<Plan> plan;
  std::optional<Acceptance> acceptance;
  /// As in Suite.
  std::vector<std::string> notes;
  std::vector<std::string> left_out;
  /// The suite's settings that the run took.
  Fields libtpu;
  Profile profile;

  /// Of a run that starts now.
  static Manifest begin(const std::vector<std::string>& command);
  // These throw UsageError.
  static Manifest of(const RunFolder& folder);
  static Manifest in(const std::string& folder);
  std::string text() const;

  /// Brings a resumed run's up to date: its launches, and its cards' health.
  void renew(const Plan& now, const std::vector<HostReport>& found);
  /// Adds to the counts among the details of that device.
  void add(const Incidents& incidents);
  void keep_profile(const analysis::Expectations& expectations);
  /// The profile that it has kept, over the shipped expectations. Throws UsageError.
  analysis::Expectations expectations() const;

  /// Throws UsageError if it has none.
  const Plan& plan_of(const std::string& folder) const;
  /// Throws UsageError, naming the difference, unless a resumed run has the same plan, hosts,
  /// devices and libraries: one folder must not mix two set-ups. It may have more launches.
  void require_same_run(const std::string& folder, const Plan& now,
                        const std::vector<HostReport>& found) const;
};

}  // namespace accelbench
