// A back end for the conformance suite alone, whose kernels are those of `hip` on the emulator.
// GEMMs, which a card leaves to AMD's libraries, are the cpu back end's.

#include "device/backend.hpp"

#include <fmt/core.h>

#include <cstring>
#include <fstream>

#include "backends/cpu/stream.hpp"
#include "backends/gpu/runtime/stream.hpp"
#include "backends/gpu/variants.hpp"
#include "device/autotuner.hpp"
#include "device/communicator.hpp"
#include "device/loader.hpp"
#include "os/environment.hpp"

namespace accelbench::emulator {
namespace {

[[noreturn]] void lacks(const std::string& what) {
  throw Unsupported("the emulator has no " + what);
}

/// For the test that lists the kernels which never ran.
void log_launch(const Launch& launch) {
  static std::mutex mutex;
  static std::ofstream log(variable("ACCELBENCH_EMULATOR_LOG"));
  const std::lock_guard lock(mutex);
  log << offset_of(launch.kernel) << ' ' << launch.threads.x * launch.threads.y * launch.threads.z
      << ' ' << launch.dynamic_lds_bytes << '\n';
}

struct EmulatedBuffer final : cpu::CpuBuffer {
  explicit EmulatedBuffer(int64_t bytes) : CpuBuffer(bytes), mapping(data(), bytes) {
    std::memset(data(), kPoisonByte, bytes);
  }
  Mapping mapping;
};

struct EmulatedPin final : Pin {
  EmulatedPin(std::byte* memory, int64_t bytes) : mapping(memory, bytes) {}
  Mapping mapping;
};

gpu::Queue queue_on(Stream& stream) { return {&stream, compute_units()}; }

class EmulatedStream final : public cpu::CpuStream {
 public:
  using CpuStream::CpuStream;
  ~EmulatedStream() override {
    // A gate that is still queued reads this object.
    const auto drained = cpu::make_event();
    record(*drained);
    drained->wait();
  }

  void pause(double seconds) override { gpu::enqueue_pause(this, seconds); }
  void hold() override {
    constexpr double kDeadlineSeconds = 2;
    gpu::enqueue_gate(this, &gate_, ++tickets_, kDeadlineSeconds);
  }
  void release() override { gate_.opened_for = tickets_; }
  bool hold_expired() const override { return gate_.expired != 0; }

 private:
  void enqueue_copy(const char* name, std::byte* to, const std::byte* from, int64_t bytes,
                    CopyEngine engine) override {
    if (engine == CopyEngine::dma) return CpuStream::enqueue_copy(name, to, from, bytes, engine);
    gpu::enqueue_copy(queue_on(*this), to, from, bytes);
  }

  gpu::Gate gate_{};
  Mapping gate_mapping_{&gate_, sizeof gate_};
  uint32_t tickets_ = 0;
};

template <typename Op>
class EmulatedKernel final : public Kernel {
 public:
  explicit EmulatedKernel(const Op& op) : op_(op) {
    if constexpr (requires { gpu::workspace_bytes(op, 0); })
      workspace_.emplace(gpu::workspace_bytes(op, compute_units()));
  }

  void launch(Stream& stream, const Arguments& arguments) override {
    std::vector<std::byte*> operands;
    for (const View& view : arguments) operands.push_back(cpu::address(view));
    gpu::enqueue(op_, {queue_on(stream), operands, workspace_ ? workspace_->data() : nullptr});
  }
  Fields implementation() const override {
    Fields chosen{{"kernel", "emulated"}};
    if constexpr (requires { op_.describe(); }) chosen.set("variant", op_.describe());
    return chosen;
  }

 private:
  Op op_;
  std::optional<EmulatedBuffer> workspace_;
};

constexpr auto kEmulate = []<typename Op>(const Op& op) -> std::unique_ptr<Kernel> {
  return std::make_unique<EmulatedKernel<Op>>(op);
};

/// Times mean nothing here, so the first is kept. The suite checks the others too.
class Untuned final : public Kernel {
 public:
  Untuned(Device& device, gpu::Kernels kernels) : choice_(device, std::move(kernels)) {}

  void launch(Stream& stream, const Arguments& arguments) override {
    choice_.launch(stream, arguments);
  }
  std::vector<Kernel*> variants() override {
    std::vector<Kernel*> all = choice_.variants();
    return all.size() > 1 ? all : Kernel::variants();
  }
  Fields implementation() const override { return choice_.implementation(); }

 private:
  KernelChoice choice_;
};

class EmulatedDevice final : public Device {
 public:
  explicit EmulatedDevice(DeviceInfo info) : info_(std::move(info)) {}

  const DeviceInfo& info() const override { return info_; }
  int64_t free_memory() override { return cpu_->free_memory(); }
  std::unique_ptr<Buffer> allocate(int64_t bytes) override {
    return std::make_unique<EmulatedBuffer>(bytes);
  }
  std::unique_ptr<Pin> pin(std::byte* memory, int64_t bytes) override {
    return std::make_unique<EmulatedPin>(memory, bytes);
  }
  std::unique_ptr<Stream> create_stream() override {
    return std::make_unique<EmulatedStream>(info_.index);
  }
  std::unique_ptr<Event> create_event() override { return cpu::make_event(); }

  void connect(Device& /*peer*/) override {}
  std::unique_ptr<Communicator> create_communicator(Exchange& /*ranks*/,
                                                    double /*deadline*/) override {
    lacks("RCCL");
  }
  std::string export_buffer(Buffer& /*buffer*/) override { lacks("IPC"); }
  std::unique_ptr<Buffer> open_buffer(const std::string& /*exported*/) override { lacks("IPC"); }
  std::shared_ptr<Sensors> sensors() override { lacks("sensors"); }

 private:
  std::unique_ptr<Kernel> plan(const ops::Op& op) override {
    return std::visit([this](const auto& typed) { return plan_typed(typed); }, op);
  }

  template <typename Op>
  static std::unique_ptr<Kernel> plan_typed(const Op& op) {
    return kEmulate(op);
  }
  std::unique_ptr<Kernel> plan_typed(const ops::Gemm& op) { return cpu_->prepare(op); }
  std::unique_ptr<Kernel> plan_typed(const ops::GroupedGemm& op) {
    return std::make_unique<Untuned>(*this, gpu::portable_variants(op, kEmulate));
  }
  std::unique_ptr<Kernel> plan_typed(const ops::Linear& op) {
    return std::make_unique<Untuned>(*this,
                                     gpu::portable_variants(*this, op, compute_units(), kEmulate));
  }
  std::unique_ptr<Kernel> plan_typed(const ops::PagedAttention& op) {
    return std::make_unique<Untuned>(*this, gpu::portable_variants(op, compute_units(), kEmulate));
  }
  std::unique_ptr<Kernel> plan_typed(const ops::Attention& op) {
    return plan_attention(op, op.provider);
  }
  std::unique_ptr<Kernel> plan_typed(const ops::AttentionBackward& op) {
    return plan_attention(op, op.forward.provider);
  }
  template <typename Op>
  std::unique_ptr<Kernel> plan_attention(const Op& op, ops::Provider provider) {
    if (provider == ops::Provider::vendor) lacks("aiter");
    gpu::Kernels kernels;
    const gpu::Card card{.multiprocessors = compute_units(),
                         .block_shared_bytes = architecture().lds_bytes};
    gpu::add_portable_variants(kernels, op, card, kEmulate);
    return std::make_unique<Untuned>(*this, std::move(kernels));
  }

  DeviceInfo info_;
  std::unique_ptr<Device> cpu_ = load_backend("cpu")->open(0);
};

class EmulatedBackend final : public Backend {
 public:
  explicit EmulatedBackend(int count) {
    DeviceInfo info{.name = fmt::format("Test bed: emulated {}", architecture().name),
                    .memory_bytes = total_host_memory(),
                    .simulated = true,
                    .details = {{"emulates", architecture().name}, {"kernel_path", "portable"}}};
    for (; info.index < count; ++info.index) devices_.push_back(info);
  }

  const std::vector<DeviceInfo>& devices() const override { return devices_; }
  std::unique_ptr<Device> open(int index) override {
    return std::make_unique<EmulatedDevice>(devices_.at(index));
  }
  std::vector<LibraryInfo> libraries() override { return {}; }
  std::unique_ptr<Tracer> start_tracing() override { lacks("tracer"); }

 private:
  std::vector<DeviceInfo> devices_;
};

}  // namespace

void api::enqueue(Stream_t stream, const Launch& launch) {
  static_cast<EmulatedStream*>(stream)->enqueue({.work = [launch] {
    run(launch);
    log_launch(launch);
  }});
}

}  // namespace accelbench::emulator

const char* accelbench_plugin_version() { return ACCELBENCH_VERSION; }

accelbench::Backend* accelbench_create_backend(const accelbench::BackendOptions& options) {
  return new accelbench::emulator::EmulatedBackend(options.simulated_devices);
}
