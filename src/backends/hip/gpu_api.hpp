#pragma once

// The runtime's calls under the names that backends/gpu uses; cuda's header says what each does.

#include <hip/hip_runtime_api.h>

#define GPU(name) hip##name

namespace accelbench::gpu {

constexpr const char* kCollectivesLibrary = "RCCL";
constexpr const char* kCollectivesPlugin = "hip-rccl";

constexpr hipError_t kOutOfMemory = hipErrorOutOfMemory;

inline hipError_t allocate_for_peers(void** memory, size_t bytes) {
#ifdef __HIP_PLATFORM_AMD__
  // Ordinary memory is coherent only between kernels.
  return hipExtMallocWithFlags(memory, bytes, hipDeviceMallocUncached);
#else
  return hipMalloc(memory, bytes);
#endif
}

inline hipError_t allocate_mapped(void** memory, size_t bytes) {
  return hipHostMalloc(memory, bytes, hipHostMallocMapped | hipHostMallocCoherent);
}
inline hipError_t free_mapped(void* memory) { return hipHostFree(memory); }

/// Instantiating a graph has already put it on the device.
inline hipError_t upload_graph(hipGraphExec_t /*graph*/, hipStream_t /*stream*/) {
  return hipSuccess;
}

}  // namespace accelbench::gpu
