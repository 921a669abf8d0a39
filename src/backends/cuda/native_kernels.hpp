#pragma once

#include <fmt/core.h>

#include <algorithm>

#include "backends/cuda/hopper/kernels.hpp"
#include "backends/cuda/memory.hpp"
#include "backends/cuda/stream.hpp"
#include "device/kernel.hpp"

// Our own kernels, behind the Kernel interface.
namespace accelbench::cuda {

inline std::vector<std::byte*> addresses_of(const Arguments& arguments) {
  std::vector<std::byte*> operands(arguments.size());
  std::ranges::transform(arguments, operands.begin(), address);
  return operands;
}

/// One of the kernels in backends/gpu.
template <typename Op>
class PortableKernel final : public Kernel {
 public:
  PortableKernel(const Op& op, const Card& card)
      : op_(op), workspace_(card.index, workspace_for(op, card)) {}

  void launch(Stream& stream, const Arguments& arguments) override {
    gpu::enqueue(op_, {.queue = queue_of(stream),
                       .operands = addresses_of(arguments),
                       .workspace = workspace_.data()});
  }

  Fields implementation() const override { return {{"kernel", "native, portable"}}; }

 private:
  static int64_t workspace_for(const Op& op, const Card& card) {
    if constexpr (requires { gpu::workspace_bytes(op, 0); })
      return gpu::workspace_bytes(op, card.multiprocessors);
    return 0;
  }

  Op op_;
  CudaBuffer workspace_;
};

/// One of the kernels in backends/cuda/hopper, with one tiling.
template <typename Op>
class HopperKernel final : public Kernel {
 public:
  HopperKernel(const Op& op, const hopper::Tiling& tiling) : op_(op), tiling_(tiling) {}

  void launch(Stream& stream, const Arguments& arguments) override {
    hopper::enqueue(op_, tiling_, {.queue = queue_of(stream), .operands = addresses_of(arguments)});
  }

  Fields implementation() const override {
    return {{"kernel", "native, Hopper (" + hopper::describe(tiling_) + ")"}};
  }

 private:
  Op op_;
  hopper::Tiling tiling_;
};

/// A kernel for each tiling worth timing; none on other cards.
template <typename Op>
std::vector<std::unique_ptr<Kernel>> hopper_kernels(const Op& op, const Card& card) {
  std::vector<std::unique_ptr<Kernel>> kernels;
  if (card.capability != 90 || card.portable_only) return kernels;
  for (const hopper::Tiling& tiling : hopper::tilings_for(op, card.multiprocessors))
    kernels.push_back(std::make_unique<HopperKernel<Op>>(op, tiling));
  return kernels;
}

}  // namespace accelbench::cuda
