#include "backends/cuda/modules.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include "core/error.hpp"
#include "core/install.hpp"
#include "core/shared_library.hpp"

namespace accelbench::cuda {
namespace {

Handle* load_module(const char* plugin, const char* library) {
  const std::string file = install::plugin(plugin);
  if (access(file.c_str(), F_OK) != 0)
    throw Unsupported(fmt::format("this build was made without {}", library));
  try {
    auto* instance = SharedLibrary(file).find<decltype(accelbench_module)>("accelbench_module");
    if (instance == nullptr) throw Unsupported(file + " is not an accelbench module");
    return instance();
  } catch (const Unsupported& problem) {
    throw Unsupported(fmt::format("{} did not load: {}", library, problem.what()));
  }
}

}  // namespace

CudnnModule& cudnn_module() {
  static auto* module = static_cast<CudnnModule*>(load_module("cuda-cudnn", "cuDNN"));
  return *module;
}

CuptiModule& cupti_module() {
  static auto* module = static_cast<CuptiModule*>(load_module("cuda-cupti", "CUPTI"));
  return *module;
}

NcclModule& nccl_module() {
  static auto* module = static_cast<NcclModule*>(load_module("cuda-nccl", "NCCL"));
  return *module;
}

}  // namespace accelbench::cuda
