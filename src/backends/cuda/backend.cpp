#include "backends/gpu/runtime/backend.hpp"

#include <cuda.h>
#include <fmt/format.h>

#include <cstdlib>
#include <set>
#include <span>

#include "backends/cuda/cudnn_module.hpp"
#include "backends/cuda/kernel_family.hpp"
#include "backends/cuda/partition.hpp"
#include "backends/gpu/lt/gemm.hpp"
#include "device/autotuner.hpp"
#include "graph/executable.hpp"
#include "graph/head_start.hpp"
#include "os/environment.hpp"

namespace accelbench::cuda {
namespace {

using gpu::check;
using gpu::optional_library;

CudnnModule& cudnn_module() {
  static gpu::Module& module = gpu::load_module("cuda-cudnn", "cuDNN");
  return static_cast<CudnnModule&>(module);
}

gpu::TracingModule& cupti_module() {
  static gpu::Module& module = gpu::load_module("cuda-cupti", "CUPTI");
  return static_cast<gpu::TracingModule&>(module);
}

class CudaDevice final : public gpu::GpuDevice, graph::Compiler {
 public:
  CudaDevice(const DeviceInfo& info, const gpu::Card& card, std::unique_ptr<Partition> part = {})
      : GpuDevice(info, card), family_(family_of(card)), part_(std::move(part)) {
    if (family_ != nullptr)
      info_.details.set("kernel_path", fmt::format("native sm{}", family_->capability));
  }

  std::unique_ptr<Stream> create_stream() override {
    return std::make_unique<gpu::GpuStream>(card_, part_ ? part_->create_stream() : nullptr);
  }

  graph::Compiler* compiler() override { return this; }

 private:
  graph::Fusion find_fusion(const graph::Graph& graph, graph::Range nodes) const override {
    return family_ != nullptr ? family_->find_fusion(graph, nodes, card_) : graph::Fusion{};
  }

  std::unique_ptr<graph::Executable> compile(const graph::Graph& graph,
                                             graph::CollectiveStream* collectives) override {
    for (size_t stage = 1; stage < graph.stages.size() && collectives == nullptr; ++stage) {
      if (graph.stages[stage].may_start_early)
        return std::make_unique<graph::HeadStart>(*this, graph, stage);
    }
    return nullptr;
  }

  graph::DeviceParts divide() const override {
    if (family_ == nullptr || card_.multiprocessors <= family_->wave)
      throw Unsupported("this card has no multiprocessors to spare");
    auto [most, spare] = Partition::split(card_.index, card_.multiprocessors - family_->wave);
    return {open_part(std::move(most)), open_part(std::move(spare))};
  }

  std::unique_ptr<Device> open_part(std::unique_ptr<Partition> part) const {
    gpu::Card card = card_;
    card.multiprocessors = part->multiprocessors();
    card.is_part = true;
    return std::make_unique<CudaDevice>(info_, card, std::move(part));
  }

  /// Their kernels are planned for the whole card, and may need its large clusters.
  void require_libraries() const {
    if (card_.is_part) throw Unsupported("a part of a card runs neither cuBLAS nor cuDNN");
  }

  std::shared_ptr<SharedWorkspace> new_workspace() const {
    return std::make_shared<SharedWorkspace>(card_.index);
  }

  template <typename Op>
  std::unique_ptr<Kernel> plan_cudnn(const Op& op, std::shared_ptr<SharedWorkspace> workspace) {
    require_libraries();
    return cudnn_module().plan(op, {*this, card_, std::move(workspace)});
  }

  Kernels family_kernels(const ops::Op& op) const {
    return family_ != nullptr ? family_->kernels_for(op, card_) : Kernels{};
  }

  std::unique_ptr<Kernel> plan_typed(const ops::Gemm& op) override {
    if (op.dtype == DType::fp8 && card_.capability < 89)
      throw Unsupported("fp8 needs compute capability 8.9 or later");
    require_libraries();
    return gpu::lt::plan_gemm(op, *this, card_, blas_);
  }

  std::unique_ptr<Kernel> plan_typed(const ops::GroupedGemm& op) override {
    if (op.is_scaled() && std::min(card_.capability, gpu::compiled_architecture()) < 89) {
      throw Unsupported(
          "a grouped GEMM in fp8 needs compute capability 8.9 or later, and a build that has that "
          "card's architecture");
    }
    Kernels kernels = family_kernels(op);
    std::ranges::move(gpu::portable_variants(op, portable()), std::back_inserter(kernels));
    return std::make_unique<KernelChoice>(*this, std::move(kernels));
  }

  std::unique_ptr<Kernel> plan_typed(const ops::Linear& op) override {
    auto kernels = family_kernels(op);
    // The family's tiles are for one sample of Pi0. For an LLM or a batch, others may be faster.
    const bool is_large = std::min(op.n, op.k) >= (op.m <= 128 ? 2048 : 4096) ||
                          (op.m > 1024 && gpu::LibraryLinear::is_one_gemm(op));
    if (kernels.empty() || (is_large && !card_.is_part))
      std::ranges::move(gpu::portable_variants(*this, op, card_.multiprocessors, portable()),
                        std::back_inserter(kernels));
    return std::make_unique<KernelChoice>(*this, std::move(kernels));
  }

  std::unique_ptr<Kernel> plan_typed(const ops::Attention& op) override {
    if (op.provider == ops::Provider::vendor) return plan_cudnn(op, new_workspace());
    Kernels kernels;
    if (op.provider != ops::Provider::plain) kernels = family_kernels(op);
    const bool has_own = !kernels.empty();
    // cuDNN takes a second to compile a kernel, and on Hopper it wins only at large sizes.
    constexpr double kFlopsWhereCudnnMayWin = 1e10;
    if (!has_own || op.flops() > kFlopsWhereCudnnMayWin) {
      if (auto cudnn = optional_cudnn(op, op.provider, new_workspace()))
        kernels.insert(kernels.begin(), std::move(cudnn));
    }
    if (!has_own && gpu::has_flash_attention(op)) {
      gpu::add_portable_variants(kernels, op, card_, portable());
    } else if (kernels.empty() || gpu::has_flash_attention(op)) {
      kernels.push_back(portable()(op));
    }
    return std::make_unique<KernelChoice>(*this, std::move(kernels));
  }

  std::unique_ptr<Kernel> plan_typed(const ops::AttentionBackward& op) override {
    const ops::Provider provider = op.forward.provider;
    const auto workspace = new_workspace();
    if (provider == ops::Provider::vendor) return plan_cudnn(op, workspace);
    Kernels kernels;
    if (auto cudnn = optional_cudnn(op, provider, workspace)) kernels.push_back(std::move(cudnn));
    if (family_ != nullptr && provider != ops::Provider::plain)
      std::ranges::move(family_->backward_for(op, card_, workspace), std::back_inserter(kernels));
    if (kernels.empty()) gpu::add_portable_variants(kernels, op, card_, portable());
    return std::make_unique<KernelChoice>(*this, std::move(kernels));
  }

  /// Null if ours must run instead, as the record will say.
  template <typename Op>
  std::unique_ptr<Kernel> optional_cudnn(const Op& op, ops::Provider provider,
                                         std::shared_ptr<SharedWorkspace> workspace) {
    if (provider != ops::Provider::automatic || card_.portable_only) return nullptr;
    try {
      return plan_cudnn(op, std::move(workspace));
    } catch (const Unsupported&) {
      return nullptr;
    }
  }

  const KernelFamily* family_;
  std::unique_ptr<Partition> part_;
  gpu::lt::Blas blas_;
};

std::string dotted(int version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

int driver_version() {
  int version = 0;
  cudaDriverGetVersion(&version);
  return version;
}

std::string both_versions() {
  return fmt::format("the driver supports CUDA {}; this build uses CUDA {}, for architectures {}",
                     dotted(driver_version()), dotted(CUDART_VERSION),
                     ACCELBENCH_CUDA_ARCHITECTURES);
}

int count_devices() {
  if (driver_version() == 0) throw Unsupported("no NVIDIA driver is installed");
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorNoDevice || (status == cudaSuccess && count == 0)) {
    const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
    throw Unsupported(visible != nullptr
                          ? fmt::format("CUDA_VISIBLE_DEVICES='{}' leaves no device", visible)
                          : "the driver finds no device");
  }
  if (status != cudaSuccess)
    throw Unsupported(fmt::format("{} ({})", cudaGetErrorString(status), both_versions()));
  return count;
}

/// As nvidia-smi prints it. Only the driver's own call tells a MIG instance from its card.
std::string uuid_of(int index, const cudaDeviceProp& properties, bool partition) {
  CUuuid uuid = properties.uuid;
  if (partition)
    SharedLibrary("libcuda.so.1")
        .find<CUresult(CUuuid*, CUdevice)>("cuDeviceGetUuid_v2")(&uuid, index);
  const auto hex = [&](size_t first, size_t count) {
    return fmt::format(
        "{:02x}",
        fmt::join(std::span(reinterpret_cast<const uint8_t*>(uuid.bytes) + first, count), ""));
  };
  return fmt::format("{}-{}-{}-{}-{}-{}", partition ? "MIG" : "GPU", hex(0, 4), hex(4, 2),
                     hex(6, 2), hex(8, 2), hex(10, 6));
}

DeviceInfo describe(int index, const cudaDeviceProp& properties) {
  const std::string name = properties.name;
  const bool partition = name.find(" MIG ") != std::string::npos;
  return {
      .index = index,
      .name = name,
      .uuid = uuid_of(index, properties, partition),
      .pci_address = gpu::pci_address_of(properties),
      .memory_bytes = static_cast<int64_t>(properties.totalGlobalMem),
      .cache_bytes = properties.l2CacheSize,
      .partition = partition,
      .details = {{"compute_capability", fmt::format("{}.{}", properties.major, properties.minor)},
                  {"multiprocessors", int64_t{properties.multiProcessorCount}}}};
}

bool wants_portable_kernels() {
  const std::string choice = variable("ACCELBENCH_CUDA_KERNELS", "all");
  if (choice != "all" && choice != "portable")
    throw UsageError(fmt::format("ACCELBENCH_CUDA_KERNELS is all or portable, not '{}'", choice));
  return choice == "portable";
}

class CudaBackend final : public gpu::GpuBackend {
 public:
  CudaBackend() {
    const bool portable_only = wants_portable_kernels();
    std::vector<cudaDeviceProp> all(count_devices());
    std::set<std::string> addresses;
    for (int index = 0; index < std::ssize(all); ++index) {
      check(cudaGetDeviceProperties(&all[index], index), "describing a device");
      addresses.insert(gpu::pci_address_of(all[index]));
    }
    for (int index = 0; index < std::ssize(all); ++index) {
      const cudaDeviceProp& properties = all[index];
      const gpu::Card card{
          .index = index,
          .multiprocessors = properties.multiProcessorCount,
          .capability = properties.major * 10 + properties.minor,
          .block_shared_bytes = static_cast<int64_t>(properties.sharedMemPerBlockOptin),
          .portable_only = portable_only};
      add_card(card, describe(index, properties), /*has_peers=*/addresses.size() > 1);
    }
  }

  std::unique_ptr<Device> open(int index) override {
    start_watching(index);
    try {
      gpu::select(index);
      gpu::Card card = cards_.at(index);
      // Code for an earlier architecture lacks `griddepcontrol.wait`, whatever card it runs on.
      card.overlaps_launches = gpu::compiled_architecture() >= 90;
      return std::make_unique<CudaDevice>(devices_.at(index), card);
    } catch (const DeviceError& error) {
      throw DeviceError(fmt::format(
          "device {} (compute capability {}) cannot run a first kernel: {}; {}", index,
          devices_[index].details.text("compute_capability"), error.what(), both_versions()));
    }
  }

  std::vector<LibraryInfo> libraries() override {
    int runtime = 0;
    check(cudaRuntimeGetVersion(&runtime), "asking for the runtime's version");
    return {optional_library("NVIDIA driver",
                             [this] { return gpu::driver_library(devices_.front().pci_address); }),
            {.name = "CUDA runtime",
             .version = dotted(runtime),
             .path = library_path_of(reinterpret_cast<void*>(&cudaRuntimeGetVersion))},
            gpu::lt::library(),
            optional_library("cuDNN", [] { return cudnn_module().library(); }),
            optional_library("CUPTI", [] { return cupti_module().library(); }),
            gpu::collectives_library()};
  }

  std::unique_ptr<Tracer> start_tracing() override { return cupti_module().start_tracing(); }
};

}  // namespace
}  // namespace accelbench::cuda

const char* accelbench_plugin_version() { return ACCELBENCH_VERSION; }

accelbench::Backend* accelbench_create_backend(const accelbench::BackendOptions& /*options*/) {
  return new accelbench::cuda::CudaBackend();
}
