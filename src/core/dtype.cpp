#include "core/dtype.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <string>

#include "core/error.hpp"

namespace accelbench {
namespace {

constexpr std::array<std::string_view, 8> kNames{"fp32", "tf32",     "fp16",  "bf16",
                                                 "fp8",  "fp8_e5m2", "int32", "byte"};

/// A binary floating-point format narrower than `float`.
struct SmallFloat {
  int exponent_bits;
  int mantissa_bits;
  uint32_t largest;   // magnitude bits of the largest finite value
  uint32_t overflow;  // magnitude bits that larger values become

  int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  uint32_t sign_bit() const { return 1U << (exponent_bits + mantissa_bits); }
  static float power_of_two(int exponent) {
    return std::bit_cast<float>(static_cast<uint32_t>(exponent + 127) << 23);
  }

  float widen(uint32_t bits) const {
    const uint32_t magnitude = bits & (sign_bit() - 1);
    float value = std::numeric_limits<float>::quiet_NaN();
    if (magnitude <= largest) {
      const int exponent = static_cast<int>(magnitude >> mantissa_bits);
      const uint32_t implied = exponent > 0 ? 1U << mantissa_bits : 0;
      const uint32_t significand = implied | (magnitude & ((1U << mantissa_bits) - 1));
      value = static_cast<float>(significand) *
              power_of_two(std::max(exponent, 1) - bias() - mantissa_bits);
    } else if (magnitude == overflow) {
      value = std::numeric_limits<float>::infinity();
    }
    return (bits & sign_bit()) != 0 ? -value : value;
  }

  uint32_t narrow(float value) const {
    if (std::isnan(value)) return sign_bit() - 1;
    const float magnitude = std::min(std::abs(value), 0x1p20F);
    const int exponent =
        std::max(static_cast<int>(std::bit_cast<uint32_t>(magnitude) >> 23) - 127, 1 - bias());
    // A significand that rounds up to the next power of two carries into the exponent field.
    const auto significand =
        static_cast<uint32_t>(std::lrint(magnitude * power_of_two(mantissa_bits - exponent)));
    const uint32_t bits =
        (static_cast<uint32_t>(exponent + bias() - 1) << mantissa_bits) + significand;
    return (std::signbit(value) ? sign_bit() : 0) | (bits > largest ? overflow : bits);
  }
};

constexpr SmallFloat kFp16{
    .exponent_bits = 5, .mantissa_bits = 10, .largest = 0x7BFF, .overflow = 0x7C00};
constexpr SmallFloat kFp8{
    .exponent_bits = 4, .mantissa_bits = 3, .largest = 0x7E, .overflow = 0x7E};
constexpr SmallFloat kFp8E5m2{
    .exponent_bits = 5, .mantissa_bits = 2, .largest = 0x7B, .overflow = 0x7B};

template <typename Bits, typename Widen>
void decode_each(const std::byte* from, float* to, int64_t count, Widen widen) {
  const auto* bits = reinterpret_cast<const Bits*>(from);
  for (int64_t i = 0; i < count; ++i) to[i] = widen(bits[i]);
}

/// From a table, because `widen` branches on bits that are random.
template <const auto& Format>
void decode_bytes(const std::byte* from, float* to, int64_t count) {
  static const std::array<float, 256> table = [] {
    std::array<float, 256> values{};
    for (uint32_t bits = 0; bits < values.size(); ++bits) values[bits] = Format.widen(bits);
    return values;
  }();
  decode_each<uint8_t>(from, to, count, [](uint8_t bits) { return table[bits]; });
}

template <typename Bits, typename Narrow>
void encode_each(const float* from, std::byte* to, int64_t count, Narrow narrow) {
  auto* bits = reinterpret_cast<Bits*>(to);
  for (int64_t i = 0; i < count; ++i) bits[i] = static_cast<Bits>(narrow(from[i]));
}

template <typename Bits>
int64_t first_with_all(const std::byte* data, int64_t count, Bits mask) {
  const auto* bits = reinterpret_cast<const Bits*>(data);
  const auto matches = [mask](Bits value) { return (value & mask) == mask; };
  // The first loop has no early exit, so it vectorises; a hit is rare.
  Bits any = 0;
  for (int64_t i = 0; i < count; ++i) any |= static_cast<Bits>(matches(bits[i]));
  return any == 0 ? count : std::find_if(bits, bits + count, matches) - bits;
}

[[noreturn]] void refuse(DType dtype) {
  throw std::logic_error(std::string(name_of(dtype)) + " is not a floating-point type");
}

}  // namespace

std::string_view name_of(DType dtype) { return kNames.at(static_cast<size_t>(dtype)); }

DType dtype_named(std::string_view name) {
  const auto* found = std::ranges::find(kNames, name);
  if (found == kNames.end()) throw UsageError("unknown element type '" + std::string(name) + "'");
  return static_cast<DType>(found - kNames.begin());
}

void decode(DType dtype, const std::byte* from, float* to, int64_t count) {
  switch (dtype) {
    case DType::fp32:
    case DType::tf32:
      std::memcpy(to, from, static_cast<size_t>(count) * sizeof(float));
      return;
    case DType::bf16:
      return decode_each<uint16_t>(from, to, count, [](uint16_t bits) { return from_bf16(bits); });
    case DType::fp16:
      return decode_each<uint16_t>(from, to, count,
                                   [](uint16_t bits) { return kFp16.widen(bits); });
    case DType::fp8:
      return decode_bytes<kFp8>(from, to, count);
    case DType::fp8_e5m2:
      return decode_bytes<kFp8E5m2>(from, to, count);
    default:
      refuse(dtype);
  }
}

void encode(DType dtype, const float* from, std::byte* to, int64_t count) {
  switch (dtype) {
    case DType::fp32:
    case DType::tf32:
      std::memcpy(to, from, static_cast<size_t>(count) * sizeof(float));
      return;
    case DType::bf16:
      return encode_each<uint16_t>(from, to, count, [](float value) { return to_bf16(value); });
    case DType::fp16:
      return encode_each<uint16_t>(from, to, count,
                                   [](float value) { return kFp16.narrow(value); });
    case DType::fp8:
      return encode_each<uint8_t>(from, to, count, [](float value) { return kFp8.narrow(value); });
    case DType::fp8_e5m2:
      return encode_each<uint8_t>(from, to, count,
                                  [](float value) { return kFp8E5m2.narrow(value); });
    default:
      refuse(dtype);
  }
}

float rounded_to(DType dtype, float value) {
  alignas(float) std::array<std::byte, sizeof(float)> element{};
  encode(dtype, &value, element.data(), 1);
  decode(dtype, element.data(), &value, 1);
  return value;
}

int64_t first_non_finite(DType dtype, const std::byte* data, int64_t count) {
  switch (dtype) {
    case DType::fp32:
    case DType::tf32:
      return first_with_all<uint32_t>(data, count, 0x7F800000);
    case DType::bf16:
      return first_with_all<uint16_t>(data, count, 0x7F80);
    case DType::fp16:
      return first_with_all<uint16_t>(data, count, 0x7C00);
    case DType::fp8:
      return first_with_all<uint8_t>(data, count, 0x7F);
    case DType::fp8_e5m2:
      return first_with_all<uint8_t>(data, count, 0x7C);
    default:
      refuse(dtype);
  }
}

}  // namespace accelbench
