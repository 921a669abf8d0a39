#pragma once

#include <string>
#include <vector>

namespace accelbench::cli {

/// Prints the benchmarks with their parameters, the shipped suites and the back ends. Given names,
/// prefixes or shipped suites, it prints only those benchmarks. Throws UsageError.
void list(const std::vector<std::string>& names, bool json);

}  // namespace accelbench::cli
