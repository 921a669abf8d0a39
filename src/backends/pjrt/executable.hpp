#pragma once

#include "backends/pjrt/array.hpp"
#include "backends/pjrt/stablehlo.hpp"

namespace accelbench::pjrt {

/// A module compiled for one device.
class Executable : public Handle {
 public:
  Executable(Target target, const Module& module);
  ~Executable() override;

  /// Starts it, adds that work to `started`, and returns the arrays that it will fill.
  Arrays run(const Arrays& arguments, Completions& started) const;

 private:
  Target target_;
  std::vector<Shape> results_;
  PJRT_LoadedExecutable* handle_ = nullptr;
};

}  // namespace accelbench::pjrt
