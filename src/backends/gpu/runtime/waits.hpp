#pragma once

#include <cstdint>

#include "gpu_api.hpp"

namespace accelbench::gpu {

/// In host memory that the device can see.
struct Gate {
  volatile uint32_t opened_for;  // the last ticket that the host has let through
  volatile uint32_t expired;
};

/// Spins until the gate opens for `ticket`. At the deadline it sets `expired` and goes on.
void enqueue_gate(GPU(Stream_t) stream, Gate* gate, uint32_t ticket, double deadline_seconds);

void enqueue_pause(GPU(Stream_t) stream, double seconds);

/// Loads both kernels: loading one while a gate is shut would wait for it.
void load_wait_kernels();

}  // namespace accelbench::gpu
