#pragma once

#include "ops/element_access.hpp"
#include "ops/norms.hpp"
#include "ops/operand.hpp"

namespace accelbench::ops {

/// `y = x ⊙ scale + shift + residual`, the last two optional: an adaptive norm's second half, or a
/// gated residual. The rows are those of `samples` samples, each with its own scale and shift.
struct Modulate {
  static constexpr const char* kName = "modulate";
  enum Slot { kX, kScale, kShift, kResidual, kY };

  DType dtype = DType::bf16;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t samples = 1;
  /// From sample to sample of the scale and of the shift.
  int64_t stride = 0;
  Gain gain = Gain::plain;
  bool shifts = false;
  bool adds = false;

  ACCELBENCH_SHARED int64_t tokens() const { return rows / samples; }
  int64_t vector_extent() const { return (samples - 1) * stride + cols; }

  ACCELBENCH_SHARED int64_t count() const { return rows * cols; }
  ACCELBENCH_SHARED void compute(int64_t i, const ElementAccess& at) const {
    const int64_t own = i / (tokens() * cols) * stride + i % cols;
    float scale = at.load(dtype, kScale, own);
    if (gain == Gain::one_plus) scale += 1;
    float value = at.load(dtype, kX, i) * scale;
    if (shifts) value += at.load(dtype, kShift, own);
    if (adds) value += at.load(dtype, kResidual, i);
    at.store(dtype, kY, i, value);
  }
  Operands operands() const {
    return {input("x", dtype, count()), strided(input("scale", dtype, vector_extent())),
            strided(input("shift", dtype, shifts ? vector_extent() : 0)),
            input("residual", dtype, adds ? count() : 0), result("y", dtype, count())};
  }
  void reference(Reference& reference) const;
  bool operator==(const Modulate&) const = default;
};

/// The gradients of Modulate's scale and shift, which lie as those do. That of `x` is a Modulate of
/// `d_y`.
struct ModulateBackward {
  static constexpr const char* kName = "modulate_backward";
  enum Slot { kX, kDY, kDScale, kDShift };

  Modulate forward;

  ACCELBENCH_SHARED int64_t count() const { return forward.samples * forward.cols; }
  ACCELBENCH_SHARED void compute(int64_t i, const ElementAccess& at) const {
    const int64_t sample = i / forward.cols;
    const int64_t column = i % forward.cols;
    const int64_t tokens = forward.tokens();
    float d_scale = 0;
    float d_shift = 0;
    for (int64_t token = 0; token < tokens; ++token) {
      const int64_t index = (sample * tokens + token) * forward.cols + column;
      const float d_y = at.load(forward.dtype, kDY, index);
      d_scale += d_y * at.load(forward.dtype, kX, index);
      d_shift += d_y;
    }
    const int64_t own = sample * forward.stride + column;
    at.store(forward.dtype, kDScale, own, d_scale);
    if (forward.shifts) at.store(forward.dtype, kDShift, own, d_shift);
  }
  Operands operands() const {
    const DType dtype = forward.dtype;
    const int64_t extent = forward.vector_extent();
    return {input("x", dtype, forward.count()), input("d_y", dtype, forward.count()),
            strided(result("d_scale", dtype, extent)),
            strided(result("d_shift", dtype, forward.shifts ? extent : 0))};
  }
  void reference(Reference& reference) const;
  bool operator==(const ModulateBackward&) const = default;
};

}  // namespace accelbench::ops
