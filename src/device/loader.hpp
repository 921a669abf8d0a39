#pragma once

#include <memory>
#include <string>
#include <vector>

namespace accelbench {

class Backend;

/// Every name that `--backend` knows, the most preferred first.
const std::vector<std::string>& backend_names();

/// Loads the plug-in from the install, and nowhere else. Throws Unsupported, with the reason.
void* plugin_symbol(const std::string& plugin, const char* name);

template <typename Function>
Function* plugin_entry(const std::string& plugin, const char* name) {
  return reinterpret_cast<Function*>(plugin_symbol(plugin, name));
}

/// Throws Unsupported, with the reason.
std::unique_ptr<Backend> load_backend(const std::string& name, int simulated_devices = 1);

}  // namespace accelbench
