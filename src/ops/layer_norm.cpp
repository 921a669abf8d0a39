#include "ops/layer_norm.hpp"

#include <cmath>
#include <numeric>

#include "ops/reference.hpp"

namespace accelbench::ops {

Operands LayerNorm::operands() const {
  return {input("x", dtype, rows * cols, 1, 0.5F), input("weight", dtype, cols, 0x1p-3F, 1),
          input("bias", dtype, cols, 0x1p-4F),
          output("y", dtype, rows * cols, rounding_tolerance(dtype))};
}

Operands LayerNormBackward::operands() const {
  const Operands of = forward.operands();
  const DType dtype = forward.dtype;
  const int64_t all = forward.rows * forward.cols;
  return {of[LayerNorm::kX],
          of[LayerNorm::kWeight],
          input("d_y", dtype, all),
          input("d_sum", dtype, adds ? all : 0),
          output("d_x", dtype, all, rounding_tolerance(dtype)),
          output("weight_terms", dtype, all, rounding_tolerance(dtype))};
}

void LayerNorm::reference(Reference& reference) const {
  const std::vector<float> weight = reference.row(kWeight, 0, cols);
  const std::vector<float> bias = reference.row(kBias, 0, cols);
  for (const int64_t row : reference.sample_rows(rows, cols)) {
    const std::vector<float> x = reference.row(kX, row, cols);
    const double mean = std::accumulate(x.begin(), x.end(), 0.0) / static_cast<double>(cols);
    double variance = 0;
    for (const float value : x)
      variance += (value - mean) * (value - mean) / static_cast<double>(cols);
    std::vector<double> y(cols);
    for (int64_t c = 0; c < cols; ++c)
      y[c] = (x[c] - mean) / std::sqrt(variance + epsilon) * weight[c] + bias[c];
    reference.expect(kY, row * cols, std::move(y));
  }
}

}  // namespace accelbench::ops
