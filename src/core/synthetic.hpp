#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "core/portable.hpp"

namespace accelbench {

/// A seeded sequence that is the same on every vendor: SplitMix64, keyed by a tensor's name.
struct Synthetic {
  static constexpr uint64_t kStride = 0x9E3779B97F4A7C15ULL;

  uint64_t key = 0;
  float centre = 0;
  float scale = 1;

  static Synthetic named(std::string_view name, int64_t seed = 0, float scale = 1,
                         float centre = 0);

  /// The same sequence from element `first` on.
  Synthetic from(int64_t first) const {
    return {key + static_cast<uint64_t>(first) * kStride, centre, scale};
  }

  /// All 64 bits of element `index`: the pattern that copies carry.
  ACCELBENCH_SHARED uint64_t word(int64_t index) const {
    uint64_t z = key + (static_cast<uint64_t>(index) + 1) * kStride;
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ULL;
    return (z ^ (z >> 27)) * 0x94D049BB133111EBULL;
  }

  ACCELBENCH_SHARED int32_t bits(int64_t index) const {
    return static_cast<int32_t>(word(index) >> 40);
  }

  /// Uniform in `centre ± scale`. A scale that is a power of two makes the product exact, so
  /// fused and unfused multiply-add agree.
  ACCELBENCH_SHARED float value(int64_t index) const {
    return centre + scale * (static_cast<float>(bits(index) - (1 << 23)) * 0x1p-23F);
  }

  /// Writes bytes `[offset, offset + count)` of the words, little-endian.
  void write_bytes(int64_t offset, std::byte* to, int64_t count) const;
  bool operator==(const Synthetic&) const = default;
};

}  // namespace accelbench
