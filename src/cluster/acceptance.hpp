#pragma once

#include "cluster/ledger.hpp"

namespace accelbench::cluster {

/// Takes the nodes through the stages, of which the first is `node`. Those found bad leave, and the
/// rest go on. Without `ranks_per_node` each device has a rank. Throws UsageError if no node can
/// run anything.
analysis::Diagnosis accept(Ledger ledger, const std::vector<Stage>& stages,
                           std::optional<int> ranks_per_node);

}  // namespace accelbench::cluster
