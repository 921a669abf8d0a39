#include "ops/gemm.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/portable.hpp"
#include "ops/reference.hpp"
#include "os/threads.hpp"

namespace accelbench::ops {
namespace {

/// Calls `use(row, values)` for each row of `k` values. A run of `together` rows is one thread's.
/// Returns the values' root mean square.
template <typename Use>
double for_each_row(Reference& reference, int slot, int64_t rows, int64_t k, int64_t together,
                    Use use) {
  const int64_t at_once = Reference::rows_at_once(k);
  std::vector<double> squares(ceil_div(rows, together));
  parallel_for(std::ssize(squares), together * k * size_of(DType::fp32), [&](int64_t run) {
    const int64_t end = std::min(rows, (run + 1) * together);
    for (int64_t first = run * together; first < end; first += at_once) {
      const int64_t count = std::min(at_once, end - first);
      const std::vector<float> values = reference.read(slot, first * k, count * k);
      squares[run] += dot(values.data(), values.data(), count * k);
      for (int64_t row = 0; row < count; ++row) use(first + row, &values[row * k]);
    }
  });
  return std::sqrt(std::reduce(squares.begin(), squares.end()) / static_cast<double>(rows * k));
}

/// A signed sum of columns of `y` is `x` times the same sum of rows of `w`. Narrow blocks show
/// smaller errors, and each block costs as much as a column.
void expect_checksums(const Gemm& op, Reference& reference) {
  constexpr int64_t kNarrowest = 64;
  // These sums vectorise and share the cores, unlike the samples' reads.
  constexpr int64_t kCheaperThanSamples = 8;
  const int64_t k = op.k;
  const int64_t most_blocks = reference.affordable(ceil_div(op.m * k, kCheaperThanSamples));
  Checksums checksums{.slot = Gemm::kY,
                      .width = std::max(kNarrowest, ceil_div(op.n, most_blocks)),
                      .signs = reference.signs(op.n)};
  const int64_t blocks = checksums.blocks();

  std::vector<double> summed(blocks * k);
  const double w_size =
      for_each_row(reference, Gemm::kW, op.n, k, checksums.width, [&](int64_t row, const float* w) {
        add_scaled(&summed[row / checksums.width * k], checksums.signs[row], w, k);
      });

  checksums.sums.resize(op.m * blocks);
  const double x_size = for_each_row(
      reference, Gemm::kX, op.m, k, Reference::rows_at_once(k), [&](int64_t row, const float* x) {
        for (int64_t block = 0; block < blocks; ++block)
          checksums.sums[row * blocks + block] = dot(x, &summed[block * k], k);
      });
  checksums.magnitude = x_size * w_size * std::sqrt(static_cast<double>(k));
  reference.expect(std::move(checksums));
}

}  // namespace

void Gemm::validate() const {
  require_sizes(kName, {m, k});
  require_sizes(kName, {n, k});
  require_sizes(kName, {m, n});
}

Operands Gemm::operands() const {
  // tf32 keeps ten mantissa bits of each factor, and may truncate the rest.
  const double tolerance = dtype == DType::tf32 ? 0x1p-8 : rounding_tolerance(output_dtype());
  // Tensor cores sum fp8 products in fewer bits than fp32 has.
  const double of_scaled = (fast_accum ? 2 : 1) * rounding_tolerance(DType::bf16);
  const auto amax = [&](const char* name, DType format) {
    return input(name, DType::fp32, scaled ? 1 : 0, 64, largest_of(format));
  };
  return {input("x", x_dtype(), m * k),
          input("w", dtype, n * k),
          output("y", output_dtype(), m * n, scaled ? of_scaled : tolerance),
          input("bias", output_dtype(), bias ? n : 0),
          input("addend", output_dtype(), adds ? m * n : 0),
          amax("x_amax", x_dtype()),
          amax("w_amax", dtype)};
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
  const std::vector<int64_t> picked = reference.sample(ceil_div(n, kStrip), strips);
  parallel_for(std::ssize(picked), std::ssize(rows) * k, [&](int64_t i) {
    const int64_t column = picked[i] * kStrip;
    const int64_t width = std::min(kStrip, n - column);
    const std::vector<float> w = reference.read(kW, column * k, width * k);
    const double magnitude = x_size * root_mean_square(w) * std::sqrt(static_cast<double>(k));
    for (size_t r = 0; r < rows.size(); ++r) {
      std::vector<double> y(width);
      for (int64_t c = 0; c < width; ++c) y[c] = dot(x[r].data(), &w[c * k], k);
      reference.expect(kY, rows[r] * n + column, std::move(y), magnitude);
    }
  });
  expect_checksums(*this, reference);
}

}  // namespace accelbench::ops
