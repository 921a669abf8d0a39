#pragma once

#include "backends/gpu/runtime/card.hpp"
#include "device/chain.hpp"

namespace accelbench::hopper::flow_step {

/// Null unless the calls are the three of problem.hpp, at its sizes.
std::unique_ptr<Kernel> plan_chain(const std::vector<OpCall>& calls, const gpu::Card& card);

}  // namespace accelbench::hopper::flow_step
