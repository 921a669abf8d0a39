#pragma once

#include <memory>

#include "backends/gpu/runtime/card.hpp"
#include "device/device.hpp"

namespace accelbench::hip {

std::unique_ptr<Device> open_device(const DeviceInfo& info, const gpu::Card& card);

}  // namespace accelbench::hip
