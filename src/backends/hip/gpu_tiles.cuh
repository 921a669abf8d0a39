#pragma once

#include "backends/hip/gpu_platform.cuh"

#ifdef __HIP_PLATFORM_NVIDIA__
#include "backends/cuda/gpu_tiles.cuh"
#else
#include "backends/hip/cdna_tiles.cuh"
#endif
