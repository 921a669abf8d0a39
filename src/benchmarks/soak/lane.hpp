#pragma once

#include <array>

#include "benchmarks/soak/arithmetic.hpp"
#include "benchmarks/soak/source.hpp"
#include "benchmarks/soak/tally.hpp"

namespace accelbench::soak {

/// One stream's share of a device's memory and work. An iteration computes, copies one block to
/// and fro, brings all of that to the host to compare it, and fills the block afresh.
class Lane {
 public:
  /// Lane `number` takes its even share of the device's blocks.
  Lane(Device& device, const Recipe& recipe, const Source& source, const Arithmetic& arithmetic,
       int number, int64_t all_blocks);
  ~Lane();

  /// Queues an iteration; two may be in flight. A `strike` flips one bit of the block and one of a
  /// kernel's result, in the device's memory.
  void start(int64_t iteration, Strike strike);
  /// Waits for the oldest iteration in flight, and compares its results.
  void finish();

  /// The blocks that have been compared at least once.
  int64_t covered_bytes() const;
  const Tally& tally() const { return tally_; }

 private:
  const std::byte* filling_of(int64_t visit) const;
  View block_of(int64_t visit) const;

  Recipe recipe_;
  const Source& source_;
  const Arithmetic& arithmetic_;
  int number_;
  int64_t first_block_;
  int64_t blocks_;
  int64_t all_blocks_;
  std::unique_ptr<Buffer> memory_;
  std::unique_ptr<Buffer> spare_;
  std::unique_ptr<Kernel> copy_;
  std::array<Landing, 2> landings_;
  /// One for each part of the arithmetic, since a kernel has a workspace.
  std::vector<std::unique_ptr<Kernel>> kernels_;
  Tally tally_;
  int64_t started_ = 0;
  int64_t finished_ = 0;
  std::unique_ptr<Stream> stream_;  // last, so that its work ends before the memory goes
};

}  // namespace accelbench::soak
