#include "device/chain.hpp"

namespace accelbench {

std::unique_ptr<Chain> Device::prepare_chain(const std::vector<OpCall>& /*calls*/,
                                             size_t /*first*/) {
  return nullptr;
}

}  // namespace accelbench
