#pragma once

#include <string>
#include <vector>

namespace accelbench {

/// Whether it exists and is not a folder: a pipe counts.
bool is_file(const std::string& path);

/// The sorted names in a folder; none if it cannot be read.
std::vector<std::string> names_in(const std::string& folder);

}  // namespace accelbench
