#pragma once

#include "device/chain.hpp"

namespace accelbench::hopper::flow_step {

/// The calls must be `Fusion::flow_step`.
std::unique_ptr<Kernel> plan_chain(const std::vector<OpCall>& calls);

}  // namespace accelbench::hopper::flow_step
