#pragma once

#include <array>

#include "core/pages.hpp"
#include "harness/op_sequence.hpp"

namespace accelbench::soak {

/// What one iteration does. An accelerator takes longer over it than its link and the host need to
/// move and compare the results, so that neither leaves it idle.
struct Recipe {
  ops::Gemm gemm;
  int64_t products = 0;
  int64_t block_bytes = 0;
  /// Each copies the block to a spare and back.
  int64_t round_trips = 0;
  int lanes = 0;

  static Recipe for_device(const DeviceInfo& device);

  int64_t product_bytes() const { return gemm.m * gemm.n * size_of(gemm.output_dtype()); }
  double flops() const { return gemm.flops() * static_cast<double>(products); }
  /// Read plus written, by the copies.
  int64_t copied_bytes() const { return 4 * round_trips * block_bytes; }
  int64_t downloaded_bytes() const { return block_bytes + products * product_bytes(); }
  /// What a lane needs beside its blocks.
  double device_bytes() const;
  double host_bytes() const;
};

/// Page-locked host memory.
struct HostBuffer {
  HostBuffer(Device& device, int64_t bytes)
      : pages(bytes, PageSize::huge), pin(device.pin(pages.data(), bytes)) {}

  Pages pages;
  std::unique_ptr<Pin> pin;
};

/// Seeded bytes, a little longer than a block. Each filling of a block starts elsewhere in them,
/// so stale data and another block's data are both wrong.
class Source {
 public:
  Source(Device& device, int64_t block_bytes);

  const std::byte* for_filling(int64_t number) const;
  /// It is the standard for every block, so it is checked too.
  void verify(Check& check) const;

 private:
  HostBuffer buffer_;
};

/// One stream's share of a device's memory and work. An iteration multiplies, copies one block to
/// and fro, brings all of that to the host to compare it, and fills the block afresh.
class Lane {
 public:
  /// Its blocks are the device's numbers `first_block` on, out of `all_blocks`.
  Lane(Device& device, const Recipe& recipe, const Source& source, int64_t first_block,
       int64_t blocks, int64_t all_blocks);
  ~Lane();

  /// Queues an iteration; two may be in flight. `corrupt` flips one bit of the block and one of a
  /// product, in the device's memory.
  void start(int64_t iteration, bool corrupt);
  /// Waits for the oldest iteration in flight, and compares its results.
  void finish();

  /// The blocks that have been compared at least once.
  int64_t covered_bytes() const;
  const Check& check() const { return check_; }
  int64_t wrong_blocks() const { return wrong_blocks_; }
  int64_t wrong_products() const { return wrong_products_; }
  /// The iteration that `check` speaks of; the largest number if nothing was wrong.
  int64_t first_wrong_iteration() const { return first_wrong_iteration_; }
  Fields implementation() const { return product_.implementation(); }

 private:
  /// Where one iteration's results arrive.
  struct Landing {
    Landing(Device& device, int64_t bytes) : buffer(device, bytes), full(device.create_event()) {}

    HostBuffer buffer;
    std::unique_ptr<Event> full;
    int64_t iteration = 0;
  };

  const std::byte* filling_of(int64_t visit) const;
  View block_of(int64_t visit) const;
  /// `origin` is where `found` lay in `what`.
  bool matches(const std::byte* found, const std::byte* expected, int64_t bytes, int64_t iteration,
               const char* what, int64_t origin);

  Recipe recipe_;
  const Source& source_;
  int64_t first_block_;
  int64_t blocks_;
  int64_t all_blocks_;
  std::unique_ptr<Buffer> memory_;
  std::unique_ptr<Buffer> spare_;
  std::unique_ptr<Kernel> copy_;
  std::array<Landing, 2> landings_;
  std::vector<std::byte> first_product_;
  Check check_;
  int64_t started_ = 0;
  int64_t finished_ = 0;
  int64_t wrong_blocks_ = 0;
  int64_t wrong_products_ = 0;
  int64_t first_wrong_iteration_ = INT64_MAX;
  OpSequence product_;  // last, so that its stream's work ends before the memory goes
};

}  // namespace accelbench::soak
