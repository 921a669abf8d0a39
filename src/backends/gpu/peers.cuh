#pragma once

#include <algorithm>

#include "backends/gpu/kernels.hpp"
#include "gpu_platform.cuh"

namespace accelbench::gpu {

/// An op's last operands, one for each rank that it reaches. A kernel takes it as a grid constant.
struct PeerTable {
  std::byte* of[ops::kMostPeers];

  static PeerTable from(const Call& call, int first_slot) {
    PeerTable table{};
    std::ranges::copy(call.operands.subspan(first_slot), table.of);
    return table;
  }
};

}  // namespace accelbench::gpu
