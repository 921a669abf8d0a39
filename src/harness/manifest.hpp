#pragma once

#include "harness/plan.hpp"
#include "harness/roster.hpp"

namespace accelbench {

/// The contents of run.json: the command, the plan, and what each host had.
Json make_manifest(const std::vector<std::string>& command, const Plan& plan,
                   const std::vector<HostReport>& hosts);

/// Throws UsageError if the manifest has none.
Plan plan_in(const Json& manifest, const std::string& folder);

/// Throws UsageError, naming the difference, unless a resumed run has the same plan, hosts, devices
/// and libraries: one folder must not mix two set-ups.
void require_same_run(const Json& manifest, const std::string& folder, const Plan& plan,
                      const std::vector<HostReport>& hosts);

}  // namespace accelbench
