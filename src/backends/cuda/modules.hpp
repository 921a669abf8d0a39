#pragma once

#include "backends/gpu/runtime/modules.hpp"

namespace accelbench::cuda {

class CuptiModule : public gpu::Module {
 public:
  virtual std::unique_ptr<Tracer> start_tracing() = 0;
};

inline gpu::AttentionModule& cudnn_module() {
  static gpu::Module& module = gpu::load_module("cuda-cudnn", "cuDNN");
  return static_cast<gpu::AttentionModule&>(module);
}

inline CuptiModule& cupti_module() {
  static gpu::Module& module = gpu::load_module("cuda-cupti", "CUPTI");
  return static_cast<CuptiModule&>(module);
}

}  // namespace accelbench::cuda
