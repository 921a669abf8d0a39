#pragma once

#include <string>

#include "core/fields.hpp"

namespace accelbench::host {

std::string name();

/// The processor, memory, NUMA layout, operating system and RDMA ports.
Fields describe();

/// The environment variables that can change a result. Any that may hold a secret is left out.
Fields relevant_environment();

/// Whether the kernel offers this process an NVIDIA card, usable or not.
bool has_nvidia_device();

}  // namespace accelbench::host
