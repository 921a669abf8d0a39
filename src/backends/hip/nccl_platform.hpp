#pragma once

#ifdef __HIP_PLATFORM_NVIDIA__
#include <nccl.h>
#else
#include <rccl/rccl.h>
#endif

#include <string>

#include "backends/hip/scratch.hpp"
#include "os/environment.hpp"

namespace accelbench::gpu::nccl {

/// A setting of the user's for which the library may refuse to start; empty if there is none.
inline std::string refused_setting() {
  if (variable(hip::kKeepScratch) == "1") return "";
  return std::string(hip::kKeepScratch) + " is set to other than 1, which older firmware needs";
}

}  // namespace accelbench::gpu::nccl
