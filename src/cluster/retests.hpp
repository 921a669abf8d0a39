#pragma once

#include "cluster/ledger.hpp"

namespace accelbench::cluster {

/// Tests the nodes in disjoint pairs: each with its neighbour, which is likely to share its
/// switch, and then, for a second meeting, with one from the other half of the list.
void meet_in_pairs(Ledger& ledger, Stage stage, const Words& nodes, int ranks_per_node,
                   size_t meetings);

/// Runs the retests that the diagnosis asks for, a round at a time, until it asks for none that is
/// left to run.
void settle(Ledger& ledger, int ranks_per_node);

}  // namespace accelbench::cluster
