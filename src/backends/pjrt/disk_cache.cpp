#include "backends/pjrt/disk_cache.hpp"

#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <map>

#include "core/digest.hpp"
#include "core/error.hpp"
#include "core/synthetic.hpp"
#include "core/units.hpp"
#include "os/environment.hpp"
#include "os/files.hpp"

namespace accelbench::pjrt {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kCacheBytes = kGiB;

void drop_least_used(const fs::path& folder) {
  std::error_code ignored;
  std::multimap<fs::file_time_type, fs::path, std::greater<>> by_use;
  for (const std::string& name : names_in(folder))
    by_use.emplace(fs::last_write_time(folder / name, ignored), folder / name);
  int64_t total = 0;
  for (const auto& [time, file] : by_use) {
    total += static_cast<int64_t>(fs::file_size(file, ignored));
    if (total > kCacheBytes) fs::remove(file, ignored);
  }
}

/// Empty unless only this user can write there, since its files are run.
std::string private_folder() {
  const fs::path home = variable("HOME");
  const fs::path caches = variable("XDG_CACHE_HOME", home / ".cache");
  if (!caches.is_absolute()) return "";
  const fs::path folder = caches / "accelbench" / "pjrt";
  std::error_code ignored;
  fs::create_directories(folder.parent_path(), ignored);
  mkdir(folder.c_str(), S_IRWXU);
  struct stat status{};
  if (lstat(folder.c_str(), &status) != 0 || !S_ISDIR(status.st_mode) ||
      status.st_uid != geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    fmt::print(stderr, "Compiled programs will not be kept: {} is not a folder of yours alone\n",
               folder.string());
    return "";
  }
  drop_least_used(folder);
  return folder;
}

}  // namespace

DiskCache::DiskCache(std::string key) : key_(std::move(key)) {
  static const std::string folder = private_folder();
  if (!folder.empty()) path_ = fmt::format("{}/{:016x}", folder, Synthetic::named(key_).key);
}

std::string DiskCache::header_for(std::string_view program) const {
  return fmt::format(
      "{:016x} {:016x} {:08x}\n{}", key_.size(), program.size(),
      digest_of(reinterpret_cast<const std::byte*>(program.data()), std::ssize(program)), key_);
}

std::string DiskCache::read() const try {
  const std::string contents = read_file(path_, kCacheBytes);
  std::string program = contents.substr(std::min(header_for("").size(), contents.size()));
  if (!contents.starts_with(header_for(program))) return "";
  std::error_code ignored;
  fs::last_write_time(path_, fs::file_time_type::clock::now(), ignored);
  return program;
} catch (const UsageError&) {
  return "";
}

void DiskCache::write(const std::string& program) const try {
  if (!path_.empty() && !program.empty()) replace_file(path_, header_for(program) + program);
} catch (const UsageError&) {
  return;
}

}  // namespace accelbench::pjrt
