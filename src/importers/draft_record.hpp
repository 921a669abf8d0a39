#pragma once

#include "importers/harvest.hpp"
#include "results/record.hpp"

namespace accelbench::importers {

/// As launch 0. `path` is the file that it came from.
Record record_of(const Draft& draft, const std::string& path);

}  // namespace accelbench::importers
