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
  if (status == cudaErrorNotReady) {
    cudaGetLastError();  // so that the next launch is not blamed for it
    return false;
  }
  cuda::check(status, "waiting for the device");
  return true;
}

}  // namespace accelbench::gpu::nccl
