#include "core/paths.hpp"

#include <algorithm>
#include <filesystem>

namespace accelbench {

bool is_file(const std::string& path) {
  std::error_code unreadable;
  return std::filesystem::exists(path, unreadable) &&
         !std::filesystem::is_directory(path, unreadable);
}

std::vector<std::string> names_in(const std::string& folder) {
  std::vector<std::string> names;
  std::error_code unreadable;
  for (std::filesystem::directory_iterator entry(folder, unreadable), end;
       !unreadable && entry != end; entry.increment(unreadable))
    names.push_back(entry->path().filename());
  std::ranges::sort(names);
  return names;
}

}  // namespace accelbench
