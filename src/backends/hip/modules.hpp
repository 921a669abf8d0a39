#pragma once

#include "backends/gpu/lt/gemm.hpp"
#include "backends/gpu/runtime/modules.hpp"

namespace accelbench::hip {

class LtModule : public gpu::Module {
 public:
  virtual gpu::lt::Blas create_blas(int device) = 0;
  virtual std::unique_ptr<Kernel> plan(const ops::Gemm& op, Device& device, const gpu::Card& card,
                                       const gpu::lt::Blas& blas) = 0;
};

inline LtModule& lt_module() {
  static gpu::Module& module = gpu::load_module("hip-blaslt", "hipBLASLt");
  return static_cast<LtModule&>(module);
}

inline gpu::AttentionModule& aiter_module() {
  static gpu::Module& module = gpu::load_module("hip-aiter", "aiter");
  return static_cast<gpu::AttentionModule&>(module);
}

}  // namespace accelbench::hip
