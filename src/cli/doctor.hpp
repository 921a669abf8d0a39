#pragma once

#include <string>

#include "core/error.hpp"

namespace accelbench::cli {

/// Prints what this host has, what is wrong with it, and each remedy. Throws UsageError.
ExitCode doctor(const std::string& profile, bool json);

}  // namespace accelbench::cli
