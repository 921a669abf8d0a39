#pragma once

#include <string>

#include "core/error.hpp"

namespace accelbench {

/// Calls `read`, and puts `place` before the message of a UsageError that it throws.
template <typename Read>
decltype(auto) at_place(const std::string& place, Read read) {
  try {
    return read();
  } catch (const UsageError& error) {
    throw UsageError(place + ": " + error.what());
  }
}

}  // namespace accelbench
