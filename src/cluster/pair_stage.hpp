#pragma once

#include "cluster/ledger.hpp"

namespace accelbench::cluster {

/// Tests the nodes in disjoint pairs, which is one round however many there are. Both members of a
/// bad pair are then retested with two healthy partners, and only one that fails with both is bad.
void test_pairs(Ledger& ledger, int ranks_per_node);

}  // namespace accelbench::cluster
