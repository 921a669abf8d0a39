#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "core/portable.hpp"

namespace accelbench {

/// `tf32` is stored as `fp32` and permits reduced-precision products. `fp8` is OCP E4M3,
/// and `fp8_e5m2` the wider-ranged form that gradients take.
enum class DType { fp32, tf32, fp16, bf16, fp8, fp8_e5m2, int32, byte };

constexpr int64_t size_of(DType dtype) {
  switch (dtype) {
    case DType::fp32:
    case DType::tf32:
    case DType::int32:
      return 4;
    case DType::fp16:
    case DType::bf16:
      return 2;
    default:
      return 1;
  }
}

/// The largest finite value of an 8-bit format.
constexpr float largest_of(DType fp8_format) { return fp8_format == DType::fp8 ? 448 : 57344; }

std::string_view name_of(DType dtype);
DType dtype_named(std::string_view name);

/// A byte that, repeated, is NaN in every floating-point type.
constexpr uint8_t kPoisonByte = 0xFF;

ACCELBENCH_SHARED inline float from_bf16(uint16_t bits) {
  return __builtin_bit_cast(float, uint32_t{bits} << 16);
}

ACCELBENCH_SHARED inline uint16_t to_bf16(float value) {
  const auto bits = __builtin_bit_cast(uint32_t, value);
  const bool is_nan = (bits & 0x7FFFFFFF) > 0x7F800000;
  const uint32_t rounded = bits + 0x7FFF + ((bits >> 16) & 1);
  return static_cast<uint16_t>(is_nan ? 0x7FC0 : rounded >> 16);
}

/// Converts floating-point elements to `float`, exactly.
void decode(DType dtype, const std::byte* from, float* to, int64_t count);

/// Rounds to nearest, ties to even. The 8-bit formats saturate; the others overflow to infinity.
void encode(DType dtype, const float* from, std::byte* to, int64_t count);

/// The nearest value that `dtype` holds.
float rounded_to(DType dtype, float value);

/// The index of the first NaN or infinity, or `count`.
int64_t first_non_finite(DType dtype, const std::byte* data, int64_t count);

}  // namespace accelbench
