#pragma once

#include "backends/pjrt/client.hpp"

namespace accelbench::pjrt {

/// Compiles the op. Throws Unsupported, with the reason.
std::unique_ptr<Kernel> kernel_for(const Target& target, const ops::Op& op);

}  // namespace accelbench::pjrt
