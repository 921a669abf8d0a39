#pragma once

#include "backends/emulator/gpu_platform.cuh"
// The language comes first.
#include "backends/hip/cdna_tiles.cuh"
