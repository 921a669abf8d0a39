#include "ops/gemm.hpp"

#include <algorithm>
#include <cmath>

#include "core/portable.hpp"
#include "ops/reference.hpp"

namespace accelbench::ops {

void Gemm::validate() const {
  require_sizes(kName, {m, k});
  require_sizes(kName, {n, k});
  require_sizes(kName, {m, n});
}

Operands Gemm::operands() const {
  // tf32 keeps ten mantissa bits of each factor, and may truncate the rest.
  const double tolerance = dtype == DType::tf32 ? 0x1p-8 : rounding_tolerance(output_dtype());
  // Matrix units sum fp8 products in fewer bits than fp32 has.
  const double of_scaled = (fast_sums ? 2 : 1) * rounding_tolerance(DType::bf16);
  const auto largest = [&](const char* name, DType format) {
    return input(name, DType::fp32, scaled ? 1 : 0, 64, largest_of(format));
  };
  return {input("x", x_dtype(), m * k),
          input("w", dtype, n * k),
          output("y", output_dtype(), m * n, scaled ? of_scaled : tolerance),
          input("bias", output_dtype(), bias ? n : 0),
          input("addend", output_dtype(), adds ? m * n : 0),
          largest("x_largest", x_dtype()),
          largest("w_largest", dtype)};
}

double Gemm::flops() const { return 2.0 * static_cast<double>(m * n) * static_cast<double>(k); }

void Gemm::reference(Reference& reference) const {
  // Sampled rows meet sampled strips of columns, so that each operand row read serves many outputs.
  constexpr int64_t kStrip = 4;
  const int64_t outputs = reference.affordable(k + 64);
  const auto side = static_cast<int64_t>(std::sqrt(static_cast<double>(outputs))) + 2;
  const std::vector<int64_t> rows = reference.sample(m, std::max(side, outputs / n));
  const int64_t strips = std::max<int64_t>(2, outputs / std::ssize(rows) / kStrip + 1);

  std::vector<std::vector<float>> x;
  double x_size = 0;
  for (const int64_t row : rows) {
    x.push_back(reference.row(kX, row, k));
    x_size += root_mean_square(x.back()) / static_cast<double>(rows.size());
  }
  for (const int64_t strip : reference.sample(ceil_div(n, kStrip), strips)) {
    const int64_t column = strip * kStrip;
    const int64_t width = std::min(kStrip, n - column);
    const std::vector<float> w = reference.read(kW, column * k, width * k);
    const double magnitude = x_size * root_mean_square(w) * std::sqrt(static_cast<double>(k));
    for (size_t r = 0; r < rows.size(); ++r) {
      std::vector<double> y(width);
      for (int64_t c = 0; c < width; ++c) y[c] = dot(x[r].data(), &w[c * k], k);
      reference.expect(kY, rows[r] * n + column, std::move(y), magnitude);
    }
  }
}

}  // namespace accelbench::ops
