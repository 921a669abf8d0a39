#include "backends/gpu/runtime/stream.hpp"
#include "gpu_platform.cuh"

namespace accelbench::gpu {
namespace {

__global__ void wait_at_gate(Gate* gate, uint32_t ticket, uint64_t limit) {
  const uint64_t start = nanoseconds();
  while (gate->opened_for < ticket) {
    if (nanoseconds() - start > limit) {
      gate->expired = 1;
      return;
    }
  }
}

__global__ void pause_for(uint64_t duration) {
  const uint64_t start = nanoseconds();
  while (nanoseconds() - start < duration) {
  }
}

uint64_t in_nanoseconds(double seconds) { return static_cast<uint64_t>(seconds * 1e9); }

GPU(FuncAttributes) attributes_of(const void* kernel) {
  GPU(FuncAttributes) attributes{};
  check(GPU(FuncGetAttributes)(&attributes, kernel), "loading a kernel");
  return attributes;
}

}  // namespace

void enqueue_gate(GPU(Stream_t) stream, Gate* gate, uint32_t ticket, double deadline_seconds) {
  launch({stream}, wait_at_gate, 1, 1, gate, ticket, in_nanoseconds(deadline_seconds));
}

void enqueue_pause(GPU(Stream_t) stream, double seconds) {
  launch({stream}, pause_for, 1, 1, in_nanoseconds(seconds));
}

void load_wait_kernels() {
  attributes_of(reinterpret_cast<const void*>(wait_at_gate));
  attributes_of(reinterpret_cast<const void*>(pause_for));
}

int compiled_architecture() {
  return attributes_of(reinterpret_cast<const void*>(pause_for)).ptxVersion;
}

}  // namespace accelbench::gpu
