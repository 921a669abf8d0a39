#pragma once

#include <string>

// Which PJRT plug-in the pjrt back end loads. `root` is put before the system's folders.
namespace accelbench {

/// Names a plug-in. `--pjrt-plugin` sets it, which is how workers and ranks learn of the choice.
constexpr const char* kPjrtPluginVariable = "ACCELBENCH_PJRT_PLUGIN";

bool has_tpu(const std::string& root = "");

/// The file that the variable above or TPU_LIBRARY_PATH names, or else an installed libtpu if the
/// host has a TPU. Throws Unsupported, with the remedy.
std::string find_pjrt_plugin(const std::string& root = "");

}  // namespace accelbench
