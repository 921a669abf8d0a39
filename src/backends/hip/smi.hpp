#pragma once

#include <memory>
#include <optional>
#include <string>

#include "backends/gpu/runtime/error_watch.hpp"
#include "device/device_info.hpp"
#include "device/sensors.hpp"

// AMD SMI numbers cards its own way and ignores HIP_VISIBLE_DEVICES, so a card is named by its PCI
// address. All of these throw Unsupported if it is missing.
namespace accelbench::hip {

LibraryInfo smi_library();

/// The version of amdgpu.
LibraryInfo driver_library(const std::string& pci_address);

/// Settings that explain a result: the power cap, link, ECC, firmware and partitioning. And the
/// serial number.
Fields card_settings(const std::string& pci_address);

/// RAS counts and bad pages.
Fields card_health(const std::string& pci_address);

/// For uncorrected errors.
std::unique_ptr<gpu::ErrorWatch> watch_errors(const std::string& pci_address);

/// How many xGMI links are up; nothing if the card or the library does not say.
std::optional<int64_t> peer_links(const std::string& pci_address);

std::shared_ptr<Sensors> card_sensors(const std::string& pci_address);

}  // namespace accelbench::hip
