#pragma once

#include "cli/command.hpp"

namespace accelbench::cli {

/// The hidden command with which the build writes accelbench.1. Its argument is the file.
constexpr const char* kManualCommand = "__manual";

/// The commands, benchmarks and shipped suites, in roff.
std::string manual_page(const Command& program);

}  // namespace accelbench::cli
