#include "host/description.hpp"

#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "core/environment.hpp"
#include "core/files.hpp"
#include "core/processor.hpp"
#include "core/text.hpp"
#include "host/topology.hpp"

namespace accelbench::host {
namespace {

constexpr std::array kRelevantPrefixes{"ACCELBENCH_CUDA_KERNELS",
                                       "CUDA_",
                                       "CUBLAS",
                                       "CUDNN_",
                                       "NVIDIA_VISIBLE",
                                       "NVIDIA_TF32",
                                       "NCCL_",
                                       "HIP_",
                                       "HSA_",
                                       "ROCR_VISIBLE",
                                       "GPU_MAX_HW_QUEUES",
                                       "ROCBLAS_",
                                       "HIPBLASLT_",
                                       "RCCL_",
                                       "AITER_",
                                       "OMP_",
                                       "GOMP_",
                                       "OPENBLAS_",
                                       "HWLOC_",
                                       "LD_LIBRARY_PATH",
                                       "LD_PRELOAD",
                                       "SLURM_JOB_ID",
                                       "XLA_FLAGS",
                                       "LIBTPU_INIT_ARGS",
                                       "TPU_PREMAPPED_BUFFER",
                                       "TPU_VISIBLE",
                                       "UCX_",
                                       "FI_",
                                       "OMPI_MCA_pml",
                                       "OMPI_MCA_btl",
                                       "OMPI_MCA_coll"};
constexpr std::array kSecretWords{"key", "token", "secret", "pass", "credential", "auth"};

utsname system_names() {
  utsname names{};
  uname(&names);
  return names;
}

/// The text between two marks, or "unknown".
std::string between(const std::string& text, std::string_view open, char close) {
  const size_t mark = text.find(open);
  if (mark == std::string::npos) return "unknown";
  const size_t start = mark + open.size();
  return text.substr(start, text.find(close, start) - start);
}

}  // namespace

std::string name() {
  // A pod's own name says nothing of where it runs.
  return variable("ACCELBENCH_HOST", system_names().nodename);
}

Fields describe() {
  const Topology& topology = Topology::of_this_host();
  return {{"name", name()},
          {"system", between(read_system_file("/etc/os-release"), "PRETTY_NAME=\"", '"')},
          {"kernel", system_names().release},
          {"processor", processor_name()},
          {"cpus", std::ssize(topology.everything().cpus)},
          {"numa_nodes", std::ssize(topology.everything().nodes)},
          {"memory_bytes", total_host_memory()},
          {"memory_policy", topology.inherited_placement()},
          {"transparent_huge_pages",
           between(read_system_file("/sys/kernel/mm/transparent_hugepage/enabled"), "[", ']')}};
}

Fields relevant_environment() {
  Fields variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view assignment = *entry;
    const std::string_view variable = assignment.substr(0, assignment.find('='));
    const std::string lower = lower_case(variable);
    if (variable.size() < assignment.size() &&
        std::ranges::any_of(kRelevantPrefixes,
                            [&](const char* prefix) { return variable.starts_with(prefix); }) &&
        std::ranges::none_of(kSecretWords, [&](const char* word) {
          return lower.find(word) != std::string::npos;
        })) {
      variables.set(variable, std::string(assignment.substr(variable.size() + 1)));
    }
  }
  return variables;
}

bool has_nvidia_device() { return access("/dev/nvidiactl", R_OK | W_OK) == 0; }

}  // namespace accelbench::host
