#pragma once

#include "cluster/submit.hpp"

namespace accelbench::cluster {

/// The batch script, for a job whose paths are absolute. Throws UsageError.
std::string script_for(const Submission& job, const SlurmOptions& options);

/// Where the script leaves the run's exit code, as its last act.
std::string exit_file_in(const std::string& out);

}  // namespace accelbench::cluster
