#include "backends/cuda/device.hpp"

#include "backends/cuda/gemm.hpp"
#include "backends/cuda/memory.hpp"
#include "backends/cuda/modules.hpp"
#include "backends/cuda/native_kernels.hpp"
#include "backends/cuda/nvml.hpp"
#include "backends/cuda/stream.hpp"
#include "backends/cuda/waits.hpp"
#include "device/defined_kernel.hpp"
#include "device/kernel_choice.hpp"

namespace accelbench::cuda {
namespace {

class CudaPin final : public Pin {
 public:
  CudaPin(int device, std::byte* memory, int64_t bytes) : memory_(memory) {
    select(device);
    const cudaError_t status = cudaHostRegister(memory, static_cast<size_t>(bytes),
                                                cudaHostRegisterPortable | cudaHostRegisterMapped);
    if (status == cudaErrorMemoryAllocation) {
      cudaGetLastError();
      throw DoesNotFit(fmt::format("the driver cannot pin {} of host memory",
                                   format_capacity(static_cast<double>(bytes))));
    }
    check(status, "pinning host memory");
  }
  ~CudaPin() override { cudaHostUnregister(memory_); }

 private:
  std::byte* memory_;
};

/// NCCL would wait for ever for a rank that lacks it, so the ranks compare notes first.
std::unique_ptr<Communicator> connect_ranks(Exchange& ranks, int device, double deadline) {
  std::string problem;
  try {
    nccl_module();
  } catch (const Unsupported& missing) {
    problem = missing.what();
  }
  int32_t last_without = problem.empty() ? -1 : ranks.rank();
  ranks.all_reduce(&last_without, &last_without, 1, DType::int32, Reduction::max);
  if (!problem.empty()) throw Unsupported(problem);
  if (last_without >= 0) throw Unsupported(fmt::format("rank {} has no NCCL", last_without));
  return nccl_module().connect(ranks, device, deadline);
}

class CudaDevice final : public Device {
 public:
  CudaDevice(DeviceInfo info, const Card& card) : info_(std::move(info)), card_(card) {}

  const DeviceInfo& info() const override { return info_; }

  int64_t free_memory() override {
    select(card_.index);
    size_t free = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "asking for free memory");
    return static_cast<int64_t>(free);
  }

  std::unique_ptr<Buffer> allocate(int64_t bytes) override {
    return std::make_unique<CudaBuffer>(card_.index, bytes);
  }
  std::unique_ptr<Pin> pin(std::byte* memory, int64_t bytes) override {
    return std::make_unique<CudaPin>(card_.index, memory, bytes);
  }
  std::unique_ptr<Stream> create_stream() override { return std::make_unique<CudaStream>(card_); }
  std::unique_ptr<Event> create_event() override { return make_event(card_.index); }
  std::shared_ptr<Sensors> sensors() override { return card_sensors(info_.pci_address); }

  void connect(Device& peer) override {
    const int other = peer.info().index;
    int reachable = 0;
    check(cudaDeviceCanAccessPeer(&reachable, card_.index, other), "asking about peer access");
    if (reachable == 0) {
      throw Unsupported(fmt::format(
          "device {} has no peer access to device {}, so a copy would pass through the host",
          card_.index, other));
    }
    select(card_.index);
    const cudaError_t status = cudaDeviceEnablePeerAccess(other, 0);
    cudaGetLastError();
    if (status != cudaErrorPeerAccessAlreadyEnabled) check(status, "enabling peer access");
  }

  std::unique_ptr<Communicator> create_communicator(Exchange& ranks, double deadline) override {
    return connect_ranks(ranks, card_.index, deadline);
  }

  std::string export_buffer(Buffer& buffer) override {
    select(card_.index);
    cudaIpcMemHandle_t handle{};
    if (const cudaError_t status = cudaIpcGetMemHandle(&handle, address({&buffer}));
        status != cudaSuccess) {
      cudaGetLastError();
      throw Unsupported(fmt::format("device {} cannot share memory between processes: {}",
                                    card_.index, cudaGetErrorString(status)));
    }
    return {handle.reserved, sizeof handle.reserved};
  }

  std::unique_ptr<Buffer> open_buffer(const std::string& exported) override {
    cudaIpcMemHandle_t handle{};
    exported.copy(handle.reserved, sizeof handle.reserved);
    return std::make_unique<CudaBuffer>(card_.index, handle);
  }

 private:
  std::unique_ptr<Kernel> plan(const ops::Op& op) override {
    return std::visit([this](const auto& typed) { return plan_typed(typed); }, op);
  }

  template <typename Op>
  std::unique_ptr<Kernel> plan_typed(const Op& op) {
    return std::make_unique<PortableKernel<Op>>(op, card_);
  }

  std::unique_ptr<Kernel> plan_typed(const ops::Gemm& op) {
    if (!blas_) blas_ = create_blas(card_.index);
    return plan_gemm(op, *this, card_, blas_);
  }

  std::unique_ptr<Kernel> plan_typed(const ops::Linear& op) {
    auto kernels = hopper_kernels(op, card_);
    if (kernels.empty()) return plan_by_definition(*this, op);
    return std::make_unique<KernelChoice>(*this, std::move(kernels));
  }

  std::unique_ptr<Kernel> plan_typed(const ops::Attention& op) {
    if (op.provider == ops::Provider::vendor) return cudnn_module().plan(op, card_);
    std::vector<std::unique_ptr<Kernel>> kernels;
    if (op.provider != ops::Provider::plain) kernels = hopper_kernels(op, card_);
    // cuDNN takes a second to compile a kernel, and on Hopper it wins only at large sizes.
    constexpr double kFlopsWhereCudnnMayWin = 1e10;
    if (kernels.empty() || op.flops() > kFlopsWhereCudnnMayWin) {
      if (auto cudnn = optional_cudnn(op, op.provider))
        kernels.insert(kernels.begin(), std::move(cudnn));
    }
    if (kernels.empty() || gpu::has_flash_attention(op))
      kernels.push_back(std::make_unique<PortableKernel<ops::Attention>>(op, card_));
    return std::make_unique<KernelChoice>(*this, std::move(kernels));
  }

  std::unique_ptr<Kernel> plan_typed(const ops::AttentionBackward& op) {
    if (op.forward.provider == ops::Provider::vendor) return cudnn_module().plan(op, card_);
    if (auto cudnn = optional_cudnn(op, op.forward.provider)) return cudnn;
    return std::make_unique<PortableKernel<ops::AttentionBackward>>(op, card_);
  }

  /// Null if ours must run instead, as the record will say.
  template <typename Op>
  std::unique_ptr<Kernel> optional_cudnn(const Op& op, ops::Provider provider) {
    if (provider != ops::Provider::automatic || card_.portable_only) return nullptr;
    try {
      return cudnn_module().plan(op, card_);
    } catch (const Unsupported&) {
      return nullptr;
    }
  }

  DeviceInfo info_;
  Card card_;
  Blas blas_;
};

}  // namespace

std::unique_ptr<Device> open_device(const DeviceInfo& info, const Card& card) {
  select(card.index);
  load_wait_kernels();
  CudaStream stream(card);
  stream.pause(0);
  stream.synchronize();
  return std::make_unique<CudaDevice>(info, card);
}

}  // namespace accelbench::cuda
