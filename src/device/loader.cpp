#include "device/loader.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>

#include "core/error.hpp"
#include "core/text.hpp"
#include "device/backend.hpp"
#include "os/environment.hpp"
#include "os/files.hpp"

namespace accelbench {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kGoogle = "0x1ae0";
// v2 to TPU8, as JAX lists them. Google's disks and network cards have the same vendor.
constexpr std::array<std::string_view, 9> kTpuModels{
    "0x0027", "0x0056", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076", "0x007c", "0x0083"};

/// Where pip or a system image may have put libtpu, the active environment first. Relative folders
/// are left out, so that nothing is loaded from wherever the program happens to start.
std::vector<std::string> libtpu_places(const std::string& root) {
  std::vector<std::string> folders = split(variable("LD_LIBRARY_PATH"), ':');
  std::vector<std::string> prefixes{variable("VIRTUAL_ENV"), variable("CONDA_PREFIX")};
  if (!variable("HOME").empty()) prefixes.push_back(variable("HOME") + "/.local");
  for (const std::string& programs : split(variable("PATH"), ':'))
    prefixes.push_back(fs::path(programs).parent_path());
  prefixes.insert(prefixes.end(), {root + "/usr/local", root + "/usr"});
  for (const std::string& prefix : prefixes) {
    if (prefix.empty()) continue;
    const fs::path libraries = prefix + "/lib";
    for (const std::string& python : names_in(libraries)) {
      if (!python.starts_with("python3")) continue;
      folders.push_back(libraries / python / "site-packages/libtpu");
      folders.push_back(libraries / python / "dist-packages/libtpu");
    }
    folders.push_back(libraries);
  }
  folders.push_back(root + "/lib");
  std::erase_if(folders, [](const std::string& folder) { return !folder.starts_with('/'); });
  return folders;
}

}  // namespace

const std::vector<std::string>& backend_names() {
  static const std::vector<std::string> names{"cuda", "hip", "pjrt", "cpu"};
  return names;
}

void* plugin_symbol(const std::string& plugin, const char* name) {
  const std::string file = install::plugin(plugin);
  if (access(file.c_str(), F_OK) != 0) throw Unsupported("this build has no plug-in for it");

  const SharedLibrary library(file);
  auto* version = library.find<decltype(accelbench_plugin_version)>("accelbench_plugin_version");
  void* entry = library.find<void>(name);
  if (version == nullptr || entry == nullptr)
    throw Unsupported(file + " is not an accelbench plug-in");
  if (version() != install::version()) {
    throw Unsupported(fmt::format("{} belongs to accelbench {}, and this is {}", file, version(),
                                  install::version()));
  }
  return entry;
}

std::unique_ptr<Backend> load_backend(const std::string& name, int simulated_devices) {
  // OpenMP reads this as it loads. Its default spin makes short parallel loops a hundred times
  // slower when other work shares the cores.
  setenv("GOMP_SPINCOUNT", "3000", /*replace=*/0);
  auto* create =
      plugin_entry<decltype(accelbench_create_backend)>(name, "accelbench_create_backend");
  return std::unique_ptr<Backend>(create({.simulated_devices = simulated_devices}));
}

bool has_tpu(const std::string& root) {
  const std::string bus = root + "/sys/bus/pci/devices/";
  return std::ranges::any_of(names_in(bus), [&](const std::string& address) {
    const std::string device = bus + address;
    return read_system_file(device + "/vendor") == kGoogle &&
           std::ranges::count(kTpuModels, read_system_file(device + "/device")) > 0;
  });
}

std::string find_pjrt_plugin(const std::string& root) {
  for (const char* name : {kPjrtPluginVariable, "TPU_LIBRARY_PATH"}) {
    const std::string path = variable(name);
    if (path.empty()) continue;
    if (std::error_code unreadable; fs::is_regular_file(path, unreadable))
      return fs::absolute(path);
    throw Unsupported(std::string(name) + " names " + path + ", which is not a file");
  }
  // Without a TPU, libtpu would look for one over the network.
  if (!has_tpu(root))
    throw Unsupported("this host has no TPU; name another PJRT plug-in with --pjrt-plugin");
  for (const std::string& folder : libtpu_places(root)) {
    if (is_file(folder + "/libtpu.so")) return folder + "/libtpu.so";
  }
  throw Unsupported(
      "libtpu.so was not found; run 'pip install libtpu', or name the file with --pjrt-plugin");
}

}  // namespace accelbench
