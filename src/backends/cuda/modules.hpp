#pragma once

#include <memory>

#include "backends/cuda/card.hpp"
#include "device/backend.hpp"
#include "device/communicator.hpp"

// cuDNN, CUPTI and NCCL are each linked by a small module of their own, loaded on first use, so a
// host that lacks one loses only what needs it.
namespace accelbench::cuda {

class CudnnModule : public Handle {
 public:
  virtual LibraryInfo library() const = 0;
  virtual std::unique_ptr<Kernel> plan(const ops::Attention& op, const Card& card) = 0;
  virtual std::unique_ptr<Kernel> plan(const ops::AttentionBackward& op, const Card& card) = 0;
};

class CuptiModule : public Handle {
 public:
  virtual LibraryInfo library() const = 0;
  virtual std::unique_ptr<Tracer> start_tracing() = 0;
};

class NcclModule : public Handle {
 public:
  virtual LibraryInfo library() const = 0;
  virtual std::unique_ptr<Communicator> connect(Exchange& ranks, int device, double deadline) = 0;
};

// Each throws Unsupported, with the reason.
CudnnModule& cudnn_module();
CuptiModule& cupti_module();
NcclModule& nccl_module();

}  // namespace accelbench::cuda

/// What each module exports: its one instance, which lives as long as the process.
extern "C" [[gnu::visibility("default")]] accelbench::Handle* accelbench_module();
