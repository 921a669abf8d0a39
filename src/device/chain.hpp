#pragma once

#include "device/device.hpp"

namespace accelbench {

/// One link of a chain: see `Device::prepare_chain`.
struct OpCall {
  ops::Op op;
  Arguments arguments;

  bool operator==(const OpCall& other) const;
};

}  // namespace accelbench
