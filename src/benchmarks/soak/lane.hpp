#pragma once

#include <array>

#include "benchmarks/soak/recipe.hpp"
#include "benchmarks/soak/source.hpp"
#include "benchmarks/soak/tally.hpp"
#include "harness/op_sequence.hpp"

namespace accelbench::soak {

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
  const Tally& tally() const { return tally_; }
  Fields implementation() const { return product_.implementation(); }

 private:
  const std::byte* filling_of(int64_t visit) const;
  View block_of(int64_t visit) const;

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
  Tally tally_;
  int64_t started_ = 0;
  int64_t finished_ = 0;
  OpSequence product_;  // last, so that its stream's work ends before the memory goes
};

}  // namespace accelbench::soak
