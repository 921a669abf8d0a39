#pragma once

#include "device/exchange.hpp"

namespace accelbench::ranks {

/// One rank, for which every collective is a copy.
std::unique_ptr<Exchange> solo_exchange();

}  // namespace accelbench::ranks
