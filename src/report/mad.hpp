#pragma once

#include "results/run.hpp"

namespace accelbench::report {

/// The expert-parallel records as the perf.csv of AMD's MAD. The columns that describe the job come
/// from the variables that its launcher sets. Throws UsageError if there is no such record.
std::string render_mad(const std::vector<results::Run>& runs);

}  // namespace accelbench::report
