#pragma once

#include <memory>

#include "backends/gpu/runtime/card.hpp"
#include "device/device.hpp"

// rocBLAS is loaded on first use. All of these throw Unsupported if it is missing.
namespace accelbench::hip {

/// A device's handle.
struct Rocblas;

std::shared_ptr<Rocblas> create_rocblas(int device);
LibraryInfo rocblas_library();

std::unique_ptr<Kernel> plan_gemm(const ops::Gemm& op, Device& device, const gpu::Card& card,
                                  const std::shared_ptr<Rocblas>& blas);

}  // namespace accelbench::hip
