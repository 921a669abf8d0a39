#include "ops/modulate.hpp"

#include "ops/reference.hpp"

namespace accelbench::ops {

void Modulate::reference(Reference& reference) const {
  const std::vector<float> zeros(cols);
  for (const int64_t row : reference.sample_rows(rows, cols)) {
    const int64_t own = row / tokens() * stride;
    const std::vector<float> x = reference.row(kX, row, cols);
    const std::vector<float> scale = reference.read(kScale, own, cols);
    const std::vector<float> shift = shifts ? reference.read(kShift, own, cols) : zeros;
    const std::vector<float> residual = adds ? reference.row(kResidual, row, cols) : zeros;
    const double offset = gain == Gain::one_plus ? 1 : 0;
    std::vector<double> y(cols);
    for (int64_t c = 0; c < cols; ++c) y[c] = x[c] * (offset + scale[c]) + shift[c] + residual[c];
    reference.expect(kY, row * cols, std::move(y));
  }
}

void ModulateBackward::reference(Reference& reference) const {
  const int64_t cols = forward.cols;
  const int64_t of_sample = forward.tokens() * cols;
  for (const int64_t sample : reference.sample_rows(forward.samples, of_sample)) {
    const std::vector<float> x = reference.row(kX, sample, of_sample);
    const std::vector<float> d_y = reference.row(kDY, sample, of_sample);
    std::vector<double> d_scale(cols);
    std::vector<double> d_shift(cols);
    for (int64_t i = 0; i < of_sample; ++i) {
      d_scale[i % cols] += double{d_y[i]} * x[i];
      d_shift[i % cols] += d_y[i];
    }
    reference.expect(kDScale, sample * forward.stride, std::move(d_scale));
    if (forward.shifts) reference.expect(kDShift, sample * forward.stride, std::move(d_shift));
  }
}

}  // namespace accelbench::ops
