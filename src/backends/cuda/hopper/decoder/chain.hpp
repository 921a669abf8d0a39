#pragma once

#include "backends/gpu/runtime/card.hpp"
#include "device/chain.hpp"

namespace accelbench::hopper::decoder {

/// Null unless the calls are decoder layers of the sizes in problem.hpp, and the card can hold
/// them.
std::unique_ptr<Kernel> plan_chain(const std::vector<OpCall>& calls, const gpu::Card& card);

}  // namespace accelbench::hopper::decoder
