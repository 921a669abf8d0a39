#pragma once

#include "backends/cuda/sm90/ptx/sync.cuh"

namespace accelbench::sm90 {

/// Arrivals in global memory, from zero. Whoever sees one also sees what its thread had seen or
/// written, so a group that has met needs only one thread to arrive or to wait.
class alignas(32) Counter {
 public:
  __device__ void arrive() {
    asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(&count_) : "memory");
  }

  /// Whether this arrival is the last of so many.
  __device__ bool arrives_last(int arrivals) {
    int before = 0;
    asm volatile("atom.acq_rel.gpu.global.add.u32 %0, [%1], 1;"
                 : "=r"(before)
                 : "l"(&count_)
                 : "memory");
    return before + 1 == arrivals;
  }

  /// Ends the kernel with an error after about ten seconds.
  __device__ void wait(int arrivals) const {
    constexpr int kMostAttempts = 1 << 25;
#pragma unroll 1
    for (int attempts = 0;; ++attempts) {
      int now = 0;
      asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(now) : "l"(&count_) : "memory");
      if (now == arrivals) return;
      if (attempts == kMostAttempts) __trap();
    }
  }

 private:
  uint32_t count_;
};

}  // namespace accelbench::sm90
