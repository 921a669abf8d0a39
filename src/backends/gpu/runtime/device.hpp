#pragma once

#include "backends/gpu/runtime/portable_kernel.hpp"
#include "device/device.hpp"

namespace accelbench::gpu {

/// What every vendor's device does alike. The vendor's class adds its sensors, and plans ops.
class GpuDevice : public Device {
 public:
  /// Runs one kernel, so that a driver or card that this build cannot use is named at once.
  GpuDevice(DeviceInfo info, const Card& card);

  const DeviceInfo& info() const override { return info_; }
  int64_t free_memory() override;
  std::unique_ptr<Buffer> allocate(int64_t bytes) override;
  std::unique_ptr<Buffer> allocate_coherent(int64_t bytes) override;
  std::unique_ptr<Pin> pin(std::byte* memory, int64_t bytes) override;
  std::unique_ptr<Stream> create_stream() override;
  std::unique_ptr<Event> create_event() override;
  void connect(Device& peer) override;
  std::unique_ptr<Communicator> create_communicator(Exchange& ranks, double deadline) override;
  std::string export_buffer(Buffer& buffer) override;
  std::unique_ptr<Buffer> open_buffer(const std::string& exported) override;

 protected:
  DeviceInfo info_;
  Card card_;
};

}  // namespace accelbench::gpu
