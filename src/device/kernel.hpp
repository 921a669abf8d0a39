#pragma once

#include <span>
#include <vector>

#include "core/fields.hpp"
#include "device/stream.hpp"

namespace accelbench {

/// An op's operands, indexed by its `Slot`.
using Arguments = std::vector<View>;

/// An op with its implementation chosen and its workspace allocated.
class Kernel : public Handle {
 public:
  /// Queues the op. It neither allocates nor waits, so it can be captured.
  virtual void launch(Stream& stream, const Arguments& arguments) = 0;

  /// Times the implementation's variants on real operands, used in rotation, and keeps the
  /// fastest. It overwrites the outputs.
  virtual void tune(Stream& /*stream*/, std::span<const Arguments> /*rotation*/) {}

  /// Every kernel that tuning might keep, so that tests can check them all.
  virtual std::vector<Kernel*> variants() { return {this}; }
  /// Runs that one of `variants` from now on.
  virtual void choose(size_t /*variant*/) {}

  /// Whether the same operands always give the same bits. Not so if it adds with atomics.
  virtual bool is_reproducible() const { return true; }

  /// What was chosen, for the record.
  virtual Fields implementation() const = 0;
};

}  // namespace accelbench
