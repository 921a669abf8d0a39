#include "benchmarks/soak/recipe.hpp"

#include <algorithm>

#include "core/units.hpp"
#include "harness/op_sequence.hpp"

namespace accelbench::soak {

Recipe Recipe::for_device(const DeviceInfo& device) {
  if (device.is_host) {
    return {.lanes = 1,
            .gemm = {.dtype = DType::bf16, .m = 256, .n = 256, .k = 1024},
            .products = 2,
            .block_bytes = 4 * kMiB,
            .round_trips = 2,
            .shuttles = 1,
            .cargo_bytes = kMiB,
            .crossings = 4};
  }
  // Long sums give much arithmetic for each byte that has to be compared.
  return {.lanes = 4,
          .gemm = {.dtype = DType::bf16, .m = 4096, .n = 4096, .k = 65536},
          .products = 6,
          .block_bytes = std::max(128 * kMiB, round_up(2 * device.cache_bytes, kMiB)),
          .round_trips = 64,
          .shuttles = 3,
          .cargo_bytes = 16 * kMiB,
          .crossings = 32};
}

double Recipe::device_bytes() const {
  return lanes * (OpSequence::bytes_for({gemm}, 1) + static_cast<double>(block_bytes)) +
         static_cast<double>(shuttles * cargo_bytes);
}

double Recipe::host_bytes() const {
  return static_cast<double>(block_bytes + lanes * (2 * downloaded_bytes() + product_bytes()) +
                             2 * cargo_bytes * shuttles);
}

}  // namespace accelbench::soak
