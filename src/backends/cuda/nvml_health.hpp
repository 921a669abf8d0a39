#pragma once

#include <string>

#include "backends/gpu/runtime/error_watch.hpp"

// Both throw Unsupported if NVML is missing. What it does not say is left out.
namespace accelbench::cuda {

/// ECC counts and the state of repairs, and with `has_peers` NVLink's errors and the fabric's
/// state.
Fields card_health(const std::string& pci_address, bool has_peers);

/// For Xids, uncorrected ECC errors and NVLink's errors.
std::unique_ptr<gpu::ErrorWatch> watch_errors(const std::string& pci_address, bool has_peers);

}  // namespace accelbench::cuda
