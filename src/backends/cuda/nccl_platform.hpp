#pragma once

#include <nccl.h>

#include <string>

namespace accelbench::gpu::nccl {

/// A setting of the user's for which the library may refuse to start; empty if there is none.
inline std::string refused_setting() { return ""; }

}  // namespace accelbench::gpu::nccl
