#pragma once

#include <string>

#include "core/error.hpp"
#include "gpu_api.hpp"

namespace accelbench::gpu {

/// For calls whose failure nothing could be done about, as in a destructor.
inline void ignore(GPU(Error_t) /*status*/) {}

/// So that a later call is not blamed for one that failed.
inline void forget_error() { ignore(GPU(GetLastError)()); }

inline void check(GPU(Error_t) status, const char* doing) {
  if (status == GPU(Success)) return;
  forget_error();
  throw DeviceError(std::string(doing) + ": " + GPU(GetErrorString)(status) + " (" +
                    GPU(GetErrorName)(status) + ")");
}

/// The current device belongs to the thread, and any thread may call.
inline void select(int device) { check(GPU(SetDevice)(device), "selecting the device"); }

}  // namespace accelbench::gpu
