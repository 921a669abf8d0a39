#pragma once

#include <gtest/gtest.h>

#include "device/backend.hpp"
#include "ranks/group.hpp"

namespace accelbench::conformance {

/// The back end under test, and its first device.
Backend& backend();
Device& device();
inline bool is_pjrt() { return device().info().details.find("platform") != nullptr; }
/// The launcher's ranks, each on its first device, or else this process alone.
ranks::Group& group();

}  // namespace accelbench::conformance
