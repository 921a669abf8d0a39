#pragma once

#include <cstdint>
#include <type_traits>

#include "backends/gpu/runtime/check.hpp"
#include "backends/gpu/runtime/queue.hpp"

namespace accelbench::gpu {

/// Each vendor's back end defines this.
void start_kernel(const Queue& queue, const void* kernel, int64_t blocks, dim3 threads,
                  int shared_bytes, void** arguments);

template <typename... Parameters>
void launch_with_shared(const Queue& queue, void (*kernel)(Parameters...), int64_t blocks,
                        dim3 threads, int shared_bytes,
                        std::type_identity_t<Parameters>... arguments) {
  void* addresses[] = {static_cast<void*>(&arguments)...};
  start_kernel(queue, reinterpret_cast<const void*>(kernel), blocks, threads, shared_bytes,
               addresses);
}

template <typename... Parameters>
void launch(const Queue& queue, void (*kernel)(Parameters...), int64_t blocks, dim3 threads,
            std::type_identity_t<Parameters>... arguments) {
  launch_with_shared(queue, kernel, blocks, threads, 0, arguments...);
}

}  // namespace accelbench::gpu
