#pragma once

#include "backends/gpu/runtime/card.hpp"
#include "device/chain.hpp"

namespace accelbench::hopper::rows {

/// Null unless the calls are a norm and a Linear op of its result, and one wave of tiles covers
/// them. It reads their weights now.
std::unique_ptr<Kernel> plan_chain(const std::vector<OpCall>& calls, const gpu::Card& card);

}  // namespace accelbench::hopper::rows
