#pragma once

#include <nccl.h>

#include "backends/cuda/memory.hpp"
#include "backends/cuda/stream.hpp"

// What gpu/nccl needs of a vendor whose library has NCCL's interface.
namespace accelbench::gpu::nccl {

constexpr const char* kLibrary = "NCCL";

using cuda::address;
using cuda::queue_of;
using cuda::select;

inline bool is_idle(Stream& stream) {
  const cudaError_t status = cudaStreamQuery(queue_of(stream).stream);
  if (status != cudaErrorNotReady) cuda::check(status, "waiting for the device");
  return status == cudaSuccess;
}

}  // namespace accelbench::gpu::nccl
