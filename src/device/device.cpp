#include "device/device.hpp"

#include "core/error.hpp"

namespace accelbench {

std::unique_ptr<Kernel> Device::prepare_chain(const std::vector<OpCall>& /*calls*/) {
  return nullptr;
}

DeviceParts Device::divide() { throw Unsupported("this back end cannot divide a device"); }

}  // namespace accelbench
