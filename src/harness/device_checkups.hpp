#pragma once

#include "analysis/expectations.hpp"
#include "device/device_info.hpp"
#include "host/checkup.hpp"

namespace accelbench {

/// A PCIe link at its best while data crossed it. What was not read is 0.
struct LinkUnderLoad {
  double generation = 0;
  double width = 0;
};

/// The peer links and other users of a host's accelerators, as their back end described them.
std::vector<host::Checkup> examine_devices(const std::vector<DeviceInfo>& devices,
                                           const analysis::Expectations& expectations);

host::Checkup examine_link(const DeviceInfo& device, const LinkUnderLoad& link,
                           const analysis::Expectations& expectations);

}  // namespace accelbench
