#pragma once

#include "cluster/ledger.hpp"
#include "results/run_folder.hpp"

namespace accelbench::cluster {

/// Writes every trial's records and hosts at the top of the folder, each record with its trial.
/// That is all that a verdict is made from. Throws UsageError.
void gather(const Ledger& ledger, const RunFolder& folder);

}  // namespace accelbench::cluster
