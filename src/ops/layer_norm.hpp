#pragma once

#include "ops/operand.hpp"

namespace accelbench::ops {

class Reference;

/// `y = (x - mean(x)) / sqrt(variance(x) + epsilon) ⊙ weight + bias` along each row.
struct LayerNorm {
  static constexpr const char* kName = "layer_norm";
  enum Slot { kX, kWeight, kBias, kY };

  DType dtype = DType::bf16;
  int64_t rows = 0;
  int64_t cols = 0;
  float epsilon = 1e-6F;

  void validate() const { require_sizes(kName, {rows, cols}); }
  Operands operands() const;
  void reference(Reference& reference) const;
  bool operator==(const LayerNorm&) const = default;
};

/// The gradient of LayerNorm, plus `d_sum` if it adds. The rows of `d_y` sum to the bias's
/// gradient, and those of `weight_terms` to the weight's.
struct LayerNormBackward {
  static constexpr const char* kName = "layer_norm_backward";
  enum Slot { kX, kWeight, kDY, kDSum, kDX, kWeightTerms };

  LayerNorm forward;
  bool adds = false;

  void validate() const { forward.validate(); }
  Operands operands() const;
  bool operator==(const LayerNormBackward&) const = default;
};

}  // namespace accelbench::ops
