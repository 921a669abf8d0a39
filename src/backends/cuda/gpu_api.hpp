#pragma once

// The runtime's calls under the names that backends/gpu uses. Each vendor's back end supplies this
// header.

#include <cuda_runtime_api.h>

/// A function, type or constant whose name differs between vendors only in its prefix.
#define GPU(name) cuda##name

namespace accelbench::gpu {

constexpr const char* kCollectivesLibrary = "NCCL";
constexpr const char* kCollectivesPlugin = "cuda-nccl";

constexpr cudaError_t kOutOfMemory = cudaErrorMemoryAllocation;

/// Device memory in which a running kernel sees what other devices write.
inline cudaError_t allocate_for_peers(void** memory, size_t bytes) {
  return cudaMalloc(memory, bytes);
}

/// Host memory in which a running kernel sees what the host writes, at the same address.
inline cudaError_t allocate_mapped(void** memory, size_t bytes) {
  return cudaHostAlloc(memory, bytes, cudaHostAllocMapped);
}
inline cudaError_t free_mapped(void* memory) { return cudaFreeHost(memory); }

inline cudaError_t upload_graph(cudaGraphExec_t graph, cudaStream_t stream) {
  return cudaGraphUpload(graph, stream);
}

}  // namespace accelbench::gpu
