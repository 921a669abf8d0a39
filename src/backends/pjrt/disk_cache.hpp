#pragma once

#include <string>

namespace accelbench::pjrt {

/// A compiled program's file in the user's cache folder. The file repeats its whole key, so a clash
/// of names or a damaged file only costs a compilation. So does a folder that cannot be used.
class DiskCache {
 public:
  explicit DiskCache(std::string key);

  /// Empty if there is none.
  std::string read() const;
  void write(const std::string& program) const;

 private:
  std::string header_for(std::string_view program) const;

  std::string key_;
  /// Empty if there is no folder.
  std::string path_;
};

}  // namespace accelbench::pjrt
