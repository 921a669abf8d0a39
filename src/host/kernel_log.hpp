#pragma once

#include <string>
#include <vector>

namespace accelbench::host {

/// An error that NVIDIA's driver has logged.
struct Xid {
  /// The card's address without its function: "0000:1b:00".
  std::string pci_device;
  int number = 0;
};

/// Those of the last day, since the driver was loaded. There are none where only root may read the
/// kernel's log, or in a container that lacks /dev/kmsg.
std::vector<Xid> recent_xids(const std::string& root = "");

}  // namespace accelbench::host
