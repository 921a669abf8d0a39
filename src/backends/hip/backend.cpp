#include "backends/gpu/runtime/backend.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "backends/gpu/lt/gemm.hpp"
#include "backends/hip/fp8.hpp"
#include "backends/hip/rocblas.hpp"
#include "backends/hip/scratch.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "device/autotuner.hpp"
#include "os/environment.hpp"

namespace accelbench::hip {
namespace {

using gpu::check;
using gpu::optional_library;

gpu::lt::GemmModule& lt_module() {
  static gpu::Module& module = gpu::load_module("hip-blaslt", "hipBLASLt");
  return static_cast<gpu::lt::GemmModule&>(module);
}

gpu::AttentionModule& aiter_module() {
  static gpu::Module& module = gpu::load_module("hip-aiter", "aiter");
  return static_cast<gpu::AttentionModule&>(module);
}

class HipDevice final : public gpu::GpuDevice {
 public:
  using GpuDevice::GpuDevice;

 private:
  std::unique_ptr<Kernel> plan_typed(const ops::Gemm& op) override {
    std::string first_problem;
    try {
      return lt_module().plan(op, *this, card_, lt_);
    } catch (const DoesNotFit&) {
      throw;
    } catch (const Unsupported& problem) {
      first_problem = problem.what();
    }
    try {
      return plan_gemm(op, *this, card_, rocblas_);
    } catch (const DoesNotFit&) {
      throw;
    } catch (const Unsupported& problem) {
      throw Unsupported(fmt::format("{}, and {}", first_problem, problem.what()));
    }
  }

  std::unique_ptr<Kernel> plan_typed(const ops::GroupedGemm& op) override {
    return std::make_unique<KernelChoice>(*this, gpu::portable_variants(op, portable()));
  }

  std::unique_ptr<Kernel> plan_typed(const ops::Linear& op) override {
    return std::make_unique<KernelChoice>(
        *this, gpu::portable_variants(*this, op, card_.multiprocessors, portable()));
  }

  std::unique_ptr<Kernel> plan_typed(const ops::Attention& op) override {
    return plan_attention(op, op.provider);
  }

  std::unique_ptr<Kernel> plan_typed(const ops::AttentionBackward& op) override {
    return plan_attention(op, op.forward.provider);
  }

  template <typename Op>
  std::unique_ptr<Kernel> plan_attention(const Op& op, ops::Provider provider) {
    if (provider == ops::Provider::vendor) return aiter_module().plan(op, card_);
    std::vector<std::unique_ptr<Kernel>> kernels;
    try {
      if (provider == ops::Provider::automatic) kernels.push_back(aiter_module().plan(op, card_));
    } catch (const Unsupported&) {  // NOLINT(bugprone-empty-catch)
      // Ours runs instead, and the record names it.
    }
    gpu::add_portable_variants(kernels, op, card_, portable());
    return std::make_unique<KernelChoice>(*this, std::move(kernels));
  }

  gpu::lt::Blas lt_;
  std::shared_ptr<Rocblas> rocblas_;
};

#ifdef __HIP_PLATFORM_AMD__
constexpr bool kOnAmd = true;
#else
constexpr bool kOnAmd = false;
#endif

/// HIP reports only one die's L2, and every card of both architectures has this behind it.
constexpr int64_t kInfinityCacheBytes = 256 * kMiB;

std::string why_no_device() {
  constexpr const char* kDriver = "/dev/kfd";
  if (access(kDriver, F_OK) != 0)
    return fmt::format("no device: {} is missing, so amdgpu is not loaded or a container lacks it",
                       kDriver);
  if (access(kDriver, R_OK | W_OK) != 0)
    return fmt::format("no device: this user may not open {}; join the group that owns it",
                       kDriver);
  for (const char* name : {"ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"}) {
    if (const char* visible = std::getenv(name))
      return fmt::format("{}='{}' leaves no device", name, printable(visible));
  }
  return "the driver finds no device; a container also needs /dev/dri";
}

int count_devices() {
  int count = 0;
  const hipError_t status = hipGetDeviceCount(&count);
  // Some releases call a missing driver an invalid device.
  if (status == hipErrorNoDevice || status == hipErrorInvalidDevice ||
      (status == hipSuccess && count == 0))
    throw Unsupported(why_no_device());
  if (status != hipSuccess)
    throw Unsupported(fmt::format("HIP did not start: {}", hipGetErrorString(status)));
  return count;
}

/// "gfx942", without the features that follow it; on HIP's NVIDIA platform, "sm_90".
std::string architecture_of(int index, const hipDeviceProp_t& properties) {
  std::string name = kOnAmd ? split(properties.gcnArchName, ':').front()
                            : fmt::format("sm_{}{}", properties.major, properties.minor);
  if (std::ranges::count(split(ACCELBENCH_HIP_ARCHITECTURES, ','), name) == 0) {
    throw Unsupported(fmt::format(
        "device {} is {}, and this build has kernels for {}; HIP_VISIBLE_DEVICES can hide it",
        index, name, ACCELBENCH_HIP_ARCHITECTURES));
  }
  return name;
}

/// Which of its card's partitions a device is, or 0. The driver gives it as the PCI function.
int partition_of(int index) {
  std::array<char, 32> address{};
  check(hipDeviceGetPCIBusId(address.data(), address.size(), index), "asking for a PCI address");
  return std::string_view(address.data()).back() - '0';
}

/// As rocminfo prints it. A card that has none is named by its place. Older drivers give every
/// partition its card's, and a job may see only some of them, so each but the first always gains
/// its number.
std::string uuid_of(int index, const std::string& pci_address, int partition) {
  hipUUID uuid{};
  if (hipDeviceGetUuid(&uuid, index) != hipSuccess) gpu::forget_error();
  const std::string digits(uuid.bytes, sizeof uuid.bytes);
  const bool has_one = digits.find_first_not_of("0123456789abcdef") == std::string::npos;
  return "GPU-" + (has_one ? digits : pci_address) +
         (partition > 0 ? fmt::format("-p{}", partition) : "");
}

DeviceInfo describe(const gpu::Card& card, const hipDeviceProp_t& properties, bool shares_card) {
  const std::string pci_address = gpu::pci_address_of(properties);
  const int partition = partition_of(card.index);
  return {.index = card.index,
          .name = properties.name,
          .uuid = uuid_of(card.index, pci_address, partition),
          .pci_address = pci_address,
          .memory_bytes = static_cast<int64_t>(properties.totalGlobalMem),
          .cache_bytes = kOnAmd ? kInfinityCacheBytes : properties.l2CacheSize,
          .partition = shares_card || partition > 0,
          .details = {{"architecture", architecture_of(card.index, properties)},
                      {"multiprocessors", int64_t{card.multiprocessors}},
                      {"fp8_format", fp8_format(card)},
                      {"scratch_reclaim", variable(kKeepScratch) != "1"},
                      {"max_core_clock_mhz", int64_t{properties.clockRate / 1000}},
                      {"max_memory_clock_mhz", int64_t{properties.memoryClockRate / 1000}}}};
}

std::string runtime_version() {
  int version = 0;
  check(hipRuntimeGetVersion(&version), "asking for the runtime's version");
  if (!kOnAmd) return fmt::format("over CUDA {}.{}", version / 1000, version % 1000 / 10);
  return fmt::format("{}.{}.{}", version / 10'000'000, version / 100'000 % 100, version % 100'000);
}

class HipBackend final : public gpu::GpuBackend {
 public:
  HipBackend() {
    setenv(kKeepScratch, "1", /*replace=*/0);
    std::vector<hipDeviceProp_t> all(count_devices());
    std::map<std::string, int> devices_at;
    for (int index = 0; index < std::ssize(all); ++index) {
      check(hipGetDeviceProperties(&all[index], index), "describing a device");
      ++devices_at[gpu::pci_address_of(all[index])];
    }
    for (int index = 0; index < std::ssize(all); ++index) {
      const hipDeviceProp_t& properties = all[index];
      const std::string architecture = architecture_of(index, properties);
      const gpu::Card card{
          .index = index,
          .multiprocessors = properties.multiProcessorCount,
          .capability = std::stoi(architecture.substr(3)),
          .block_shared_bytes = static_cast<int64_t>(properties.sharedMemPerBlock)};
      const bool shares_card = devices_at.at(gpu::pci_address_of(properties)) > 1;
      add_card(card, describe(card, properties, shares_card), /*has_peers=*/devices_at.size() > 1);
    }
  }

  std::unique_ptr<Device> open(int index) override {
    start_watching(index);
    try {
      return std::make_unique<HipDevice>(devices_.at(index), cards_.at(index));
    } catch (const DeviceError& error) {
      throw DeviceError(fmt::format(
          "device {} ({}) cannot run a first kernel: {}; the runtime is HIP {}", index,
          devices_[index].details.text("architecture"), error.what(), runtime_version()));
    }
  }

  std::vector<LibraryInfo> libraries() override {
    return {optional_library("AMD driver",
                             [this] { return gpu::driver_library(devices_.front().pci_address); }),
            {.name = "HIP runtime",
             .version = runtime_version(),
             .path = library_path_of(reinterpret_cast<void*>(&hipRuntimeGetVersion))},
            optional_library("AMD SMI", gpu::smi_library),
            optional_library("rocBLAS", rocblas_library),
            optional_library("hipBLASLt", [] { return lt_module().library(); }),
            optional_library("aiter", [] { return aiter_module().library(); }),
            gpu::collectives_library()};
  }

  std::unique_ptr<Tracer> start_tracing() override {
    throw Unsupported("the hip back end records no device spans; rocprofv3 can");
  }
};

}  // namespace
}  // namespace accelbench::hip

const char* accelbench_plugin_version() { return ACCELBENCH_VERSION; }

accelbench::Backend* accelbench_create_backend(const accelbench::BackendOptions& /*options*/) {
  return new accelbench::hip::HipBackend();
}
