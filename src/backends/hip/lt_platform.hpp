#pragma once

#ifdef __HIP_PLATFORM_NVIDIA__
#include "backends/cuda/lt_platform.hpp"
#else
#include "backends/hip/hipblaslt.hpp"
#endif
