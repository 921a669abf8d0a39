#pragma once

#include <algorithm>
#include <utility>

#include "backends/cuda/gpu_platform.cuh"

namespace accelbench::sm90 {

/// From a run-time shape to the template compiled for it: calls `use.template operator()<I>()`,
/// where `shapes[I]` is `shape`.
template <typename Shape, size_t kCount, typename Use>
void with_index_of(const Shape& shape, const Shape (&shapes)[kCount], Use use) {
  [&]<size_t... kEach>(std::index_sequence<kEach...> /*indices*/) {
    ((shapes[kEach] == shape ? use.template operator()<kEach>() : void()), ...);
  }(std::make_index_sequence<kCount>());
}

/// A cluster is all the blocks along x, by `multicast` along y.
struct Grid {
  Grid(dim3 all, int together = 1) : blocks(all), multicast(together) {}

  dim3 blocks;
  unsigned multicast;
};

/// With PDL, so the kernel must call `pdl_wait` and `pdl_trigger`.
template <typename... Parameters>
void launch(cudaStream_t stream, void (*kernel)(Parameters...), Grid grid, int threads,
            int shared_bytes, const std::type_identity_t<Parameters>&... arguments) {
  const auto set = [&](cudaFuncAttribute attribute, int value) {
    gpu::check(cudaFuncSetAttribute(kernel, attribute, value), "reserving shared memory");
  };
  cudaFuncAttributes limits{};
  gpu::check(cudaFuncGetAttributes(&limits, kernel), "loading a kernel");
  if (limits.maxDynamicSharedSizeBytes < shared_bytes)
    set(cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes);
  // Neighbouring kernels can share a multiprocessor only if they divide its memory the same way.
  if (limits.preferredShmemCarveout != cudaSharedmemCarveoutMaxShared)
    set(cudaFuncAttributePreferredSharedMemoryCarveout, cudaSharedmemCarveoutMaxShared);

  cudaLaunchAttribute attributes[2]{};
  attributes[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attributes[0].val.programmaticStreamSerializationAllowed = 1;
  attributes[1].id = cudaLaunchAttributeClusterDimension;
  attributes[1].val.clusterDim = {grid.blocks.x, grid.multicast, 1};
  const cudaLaunchConfig_t config{
      grid.blocks, dim3(threads), static_cast<size_t>(shared_bytes),
      stream,      attributes,    grid.blocks.x * grid.multicast > 1 ? 2U : 1U};
  gpu::check(cudaLaunchKernelEx(&config, kernel, arguments...), "launching a kernel");
}

}  // namespace accelbench::sm90
