#pragma once

#include "gpu_platform.cuh"
#include "ops/sigmoid_form.hpp"

namespace accelbench::gpu {

__device__ inline float sigmoid_at(ops::SigmoidForm form, float x) {
  return __fdividef(1, 1 + __expf(-form.argument(x)));
}

}  // namespace accelbench::gpu
