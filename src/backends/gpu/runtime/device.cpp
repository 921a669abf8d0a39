#include "backends/gpu/runtime/device.hpp"

#include "backends/gpu/nccl/module.hpp"
#include "backends/gpu/runtime/waits.hpp"

namespace accelbench::gpu {
namespace {

class GpuPin final : public Pin {
 public:
  GpuPin(int device, std::byte* memory, int64_t bytes) : memory_(memory) {
    select(device);
    const GPU(Error_t) status = GPU(HostRegister)(
        memory, static_cast<size_t>(bytes), GPU(HostRegisterPortable) | GPU(HostRegisterMapped));
    if (status == kOutOfMemory) {
      forget_error();
      throw DoesNotFit(fmt::format("the driver cannot pin {} of host memory",
                                   format_capacity(static_cast<double>(bytes))));
    }
    check(status, "pinning host memory");
  }
  ~GpuPin() override { ignore(GPU(HostUnregister)(memory_)); }

 private:
  std::byte* memory_;
};

}  // namespace

GpuDevice::GpuDevice(DeviceInfo info, const Card& card) : info_(std::move(info)), card_(card) {
  select(card.index);
  load_wait_kernels();
  GpuStream stream(card);
  stream.pause(0);
  stream.synchronize();
}

int64_t GpuDevice::free_memory() {
  select(card_.index);
  size_t free = 0;
  size_t total = 0;
  check(GPU(MemGetInfo)(&free, &total), "asking for free memory");
  return static_cast<int64_t>(free);
}

std::unique_ptr<Buffer> GpuDevice::allocate(int64_t bytes) {
  return std::make_unique<GpuBuffer>(card_.index, bytes);
}

std::unique_ptr<Buffer> GpuDevice::allocate_coherent(int64_t bytes) {
  return std::make_unique<GpuBuffer>(card_.index, bytes, allocate_for_peers);
}

std::unique_ptr<Pin> GpuDevice::pin(std::byte* memory, int64_t bytes) {
  return std::make_unique<GpuPin>(card_.index, memory, bytes);
}

std::unique_ptr<Stream> GpuDevice::create_stream() { return std::make_unique<GpuStream>(card_); }

std::unique_ptr<Event> GpuDevice::create_event() { return make_event(card_.index); }

void GpuDevice::connect(Device& peer) {
  const int other = peer.info().index;
  int reachable = 0;
  check(GPU(DeviceCanAccessPeer)(&reachable, card_.index, other), "asking about peer access");
  if (reachable == 0) {
    throw Unsupported(fmt::format(
        "device {} has no peer access to device {}, so a copy would pass through the host",
        card_.index, other));
  }
  select(card_.index);
  const GPU(Error_t) status = GPU(DeviceEnablePeerAccess)(other, 0);
  forget_error();
  if (status != GPU(ErrorPeerAccessAlreadyEnabled)) check(status, "enabling peer access");
}

std::unique_ptr<Communicator> GpuDevice::create_communicator(Exchange& ranks, double deadline) {
  return nccl::connect_ranks(ranks, card_.index, deadline);
}

std::string GpuDevice::export_buffer(Buffer& buffer) {
  select(card_.index);
  GPU(IpcMemHandle_t) handle{};
  if (const GPU(Error_t) status = GPU(IpcGetMemHandle)(&handle, address({&buffer}));
      status != GPU(Success)) {
    forget_error();
    throw Unsupported(fmt::format("device {} cannot share memory between processes: {}",
                                  card_.index, GPU(GetErrorString)(status)));
  }
  return {handle.reserved, sizeof handle.reserved};
}

std::unique_ptr<Buffer> GpuDevice::open_buffer(const std::string& exported) {
  GPU(IpcMemHandle_t) handle{};
  exported.copy(handle.reserved, sizeof handle.reserved);
  return std::make_unique<GpuBuffer>(card_.index, handle);
}

}  // namespace accelbench::gpu
