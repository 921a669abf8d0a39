#pragma once

#include "ops/generation.hpp"

namespace accelbench::gpu {

/// Whether paged_attention.cuh can run the op: a group's heads are the rows of one tile.
inline bool fits_tensor_cores(const ops::PagedAttention& op) {
  return op.cache.dtype == DType::bf16 && op.cache.head_size <= 128 && op.heads_per_group() <= 16;
}

}  // namespace accelbench::gpu
