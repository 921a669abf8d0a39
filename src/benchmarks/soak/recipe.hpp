#pragma once

#include "device/device_info.hpp"
#include "ops/gemm.hpp"

namespace accelbench::soak {

/// The load on one device. An accelerator takes longer over a lane's iteration than its link and
/// the host need to move and compare the results, so that neither leaves it idle. Shuttles fill
/// the rest of the link.
struct Recipe {
  int lanes = 0;
  ops::Gemm gemm;
  int64_t products = 0;
  int64_t block_bytes = 0;
  /// Each copies the block to a spare and back.
  int64_t round_trips = 0;

  int shuttles = 0;
  int64_t cargo_bytes = 0;
  /// Each takes the cargo to the device and back.
  int64_t crossings = 0;

  static Recipe for_device(const DeviceInfo& device);

  // Of one iteration of a lane.
  int64_t product_bytes() const { return gemm.m * gemm.n * size_of(gemm.output_dtype()); }
  double flops() const { return gemm.flops() * static_cast<double>(products); }
  /// Read plus written, by the copies.
  int64_t copied_bytes() const { return 4 * round_trips * block_bytes; }
  int64_t downloaded_bytes() const { return block_bytes + products * product_bytes(); }

  /// What the whole load needs, beside the memory under test.
  double device_bytes() const;
  double host_bytes() const;
};

}  // namespace accelbench::soak
