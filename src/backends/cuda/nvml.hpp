#pragma once

#include <memory>
#include <optional>
#include <string>

#include "device/device_info.hpp"
#include "device/sensors.hpp"

// NVML numbers cards its own way and ignores CUDA_VISIBLE_DEVICES, so a card is named by its PCI
// address. All of these throw Unsupported if NVML is missing.
namespace accelbench::cuda {

/// The driver's version, and where NVML was loaded from.
LibraryInfo driver_library();

/// Settings that explain a result: the power cap, top clocks, link, ECC and firmware. And the
/// serial number.
Fields card_settings(const std::string& pci_address);

/// How many NVLinks are up; nothing for a card that has none.
std::optional<int64_t> peer_links(const std::string& pci_address);

std::shared_ptr<Sensors> card_sensors(const std::string& pci_address);

}  // namespace accelbench::cuda
