#pragma once

#include <cstddef>
#include <cstdint>

#include "core/portable.hpp"

// A digest is the wrapping sum of one term for each little-endian 32-bit word, with a last, short
// word padded by zeros. So any device can add the terms in any order, in 32-bit arithmetic. A
// change to one word always changes it, and any other change does in all but one case in 2^32.
namespace accelbench {

constexpr uint32_t kDigestStride = 0x9E3779B9;
/// The multipliers of MurmurHash3's finaliser.
constexpr uint32_t kDigestFactors[] = {0x85EBCA6B, 0xC2B2AE35};

ACCELBENCH_SHARED inline uint32_t digest_term(uint32_t word, int64_t index) {
  constexpr uint32_t kFirst = kDigestFactors[0];
  constexpr uint32_t kSecond = kDigestFactors[1];
  uint32_t mixed = word + static_cast<uint32_t>(index) * kDigestStride;
  mixed = (mixed ^ mixed >> 16) * kFirst;
  mixed = (mixed ^ mixed >> 13) * kSecond;
  return mixed ^ mixed >> 16;
}

/// The terms of `bytes` bytes that begin at word number `first_word`.
ACCELBENCH_SHARED inline uint32_t digest_of(const std::byte* data, int64_t bytes,
                                            int64_t first_word = 0) {
  const int64_t words = bytes / 4;
  uint32_t sum = 0;
  for (int64_t i = 0; i < words; ++i) {
    uint32_t word = 0;
    __builtin_memcpy(&word, data + 4 * i, 4);
    sum += digest_term(word, first_word + i);
  }
  if (bytes % 4 == 0) return sum;
  uint32_t last = 0;
  for (int64_t i = 0; i < bytes % 4; ++i)
    last |= static_cast<uint32_t>(data[4 * words + i]) << (8 * i);
  return sum + digest_term(last, first_word + words);
}

}  // namespace accelbench
