#pragma once

#include <memory>

#include "device/kernel.hpp"

namespace accelbench {

class Device;

/// Several kernels for one op. It runs the first until `tune` has found the fastest.
class KernelChoice final : public Kernel {
 public:
  KernelChoice(Device& device, std::vector<std::unique_ptr<Kernel>> variants)
      : device_(device), variants_(std::move(variants)) {}

  void launch(Stream& stream, const Arguments& arguments) override {
    variants_[chosen_]->launch(stream, arguments);
  }
  void tune(Stream& stream, std::span<const Arguments> rotation) override;
  bool is_reproducible() const override { return variants_[chosen_]->is_reproducible(); }
  Fields implementation() const override { return variants_[chosen_]->implementation(); }
  std::vector<Kernel*> variants() override;
  void choose(size_t variant) override { chosen_ = variant; }

 private:
  Device& device_;
  std::vector<std::unique_ptr<Kernel>> variants_;
  size_t chosen_ = 0;
};

}  // namespace accelbench
