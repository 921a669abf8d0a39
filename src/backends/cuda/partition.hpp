#pragma once

#include <cuda.h>

#include <array>
#include <memory>

namespace accelbench::cuda {

/// Some of a card's multiprocessors, as a green context. Kernels on its streams run only on them.
class Partition {
 public:
  /// The rest of the card, then `spare` multiprocessors. Throws Unsupported.
  static std::array<std::unique_ptr<Partition>, 2> split(int device, int spare);

  Partition(CUdevice device, CUdevResource resource);
  /// Its streams must have been destroyed.
  ~Partition();
  Partition(const Partition&) = delete;
  Partition& operator=(const Partition&) = delete;

  int multiprocessors() const { return multiprocessors_; }
  CUstream create_stream() const;

 private:
  int multiprocessors_;
  decltype(cuGreenCtxDestroy)* destroy_;
  CUgreenCtx context_ = nullptr;
};

}  // namespace accelbench::cuda
