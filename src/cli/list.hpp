#pragma once

#include <string>
#include <vector>

namespace accelbench::cli {

/// Prints the benchmarks with their parameters, the shipped suites and the back ends. Given what
/// `run` takes, it prints only those benchmarks. Throws UsageError.
void list(const std::vector<std::string>& names, bool json);

}  // namespace accelbench::cli
