#pragma once

#include <fmt/core.h>

#include "backends/cuda/check.hpp"
#include "core/units.hpp"
#include "device/stream.hpp"

namespace accelbench::cuda {

class CudaBuffer final : public Buffer {
 public:
  /// No bytes means no allocation, as a workspace often needs.
  CudaBuffer(int device, int64_t bytes) : device_(device) {
    if (bytes == 0) return;
    select(device);
    const cudaError_t status = cudaMalloc(&data_, static_cast<size_t>(bytes));
    if (status == cudaErrorMemoryAllocation) {
      cudaGetLastError();
      size_t free = 0;
      size_t total = 0;
      cudaMemGetInfo(&free, &total);
      throw DoesNotFit(fmt::format("needs {} more on device {}, which has {} free",
                                   format_capacity(static_cast<double>(bytes)), device,
                                   format_capacity(static_cast<double>(free))));
    }
    check(status, "allocating device memory");
  }

  /// Another process's memory.
  CudaBuffer(int device, const cudaIpcMemHandle_t& handle) : device_(device), borrowed_(true) {
    select(device);
    const cudaError_t status = cudaIpcOpenMemHandle(&data_, handle, cudaIpcMemLazyEnablePeerAccess);
    if (status == cudaSuccess) return;
    cudaGetLastError();
    throw Unsupported(fmt::format(
        "device {} cannot open another rank's memory: {}. The ranks of a host need peer access, "
        "all its devices visible, and one IPC namespace",
        device, cudaGetErrorString(status)));
  }

  ~CudaBuffer() override {
    if (data_ == nullptr) return;
    cudaSetDevice(device_);
    borrowed_ ? cudaIpcCloseMemHandle(data_) : cudaFree(data_);
  }

  std::byte* data() const { return static_cast<std::byte*>(data_); }

 private:
  int device_;
  bool borrowed_ = false;
  void* data_ = nullptr;
};

inline std::byte* address(View view) {
  return view.buffer == nullptr ? nullptr
                                : static_cast<CudaBuffer*>(view.buffer)->data() + view.offset;
}

}  // namespace accelbench::cuda
