#pragma once

#ifdef __HIP_PLATFORM_NVIDIA__
#include <nccl.h>
#else
#include <rccl/rccl.h>
#endif
