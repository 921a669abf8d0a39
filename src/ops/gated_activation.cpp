#include "ops/gated_activation.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/portable.hpp"
#include "ops/reference.hpp"

namespace accelbench::ops {
namespace {

// Gates span the bend and both tails of the activation.
constexpr float kGateScale = 4;
// Near an activation's zeros an error is judged against this share of the other factor.
constexpr double kTypicalActivation = 0.25;

double activate(Activation activation, double x) {
  if (activation == Activation::silu) return x / (1 + std::exp(-x));
  return 0.5 * x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

/// A central difference, so that the check does not share the kernels' algebra.
double slope(Activation activation, double x) {
  constexpr double kStep = 1e-5;
  return (activate(activation, x + kStep) - activate(activation, x - kStep)) / (2 * kStep);
}

/// Calls `visit(first, count)` for a sample of short runs, since rows mean nothing to this op.
template <typename Visit>
void for_sampled_runs(const GatedActivation& op, Reference& reference, Visit visit) {
  constexpr int64_t kRun = 1024;
  const int64_t all = op.rows * op.cols;
  for (const int64_t run : reference.sample_rows(ceil_div(all, kRun), kRun))
    visit(run * kRun, std::min(kRun, all - run * kRun));
}

}  // namespace

void GatedActivation::validate() const { require_sizes(kName, {rows, cols}); }

Operands GatedActivation::operands() const {
  const int64_t all = rows * cols;
  return {input("gate", dtype, all, kGateScale), input("up", dtype, all),
          output("y", dtype, all, rounding_tolerance(dtype))};
}

void GatedActivation::reference(Reference& reference) const {
  for_sampled_runs(*this, reference, [&](int64_t first, int64_t count) {
    const std::vector<float> gate = reference.read(kGate, first, count);
    const std::vector<float> up = reference.read(kUp, first, count);
    std::vector<double> y(count);
    for (int64_t i = 0; i < count; ++i) y[i] = activate(activation, gate[i]) * up[i];
    reference.expect(kY, first, std::move(y), kTypicalActivation * root_mean_square(up));
  });
}

Operands GatedActivationBackward::operands() const {
  const Operands of_forward = forward.operands();
  const DType dtype = forward.dtype;
  const int64_t all = forward.rows * forward.cols;
  const double tolerance = rounding_tolerance(dtype);
  return {of_forward[GatedActivation::kGate], of_forward[GatedActivation::kUp],
          input("d_y", dtype, all), output("d_gate", dtype, all, tolerance),
          output("d_up", dtype, all, tolerance)};
}

void GatedActivationBackward::reference(Reference& reference) const {
  for_sampled_runs(forward, reference, [&](int64_t first, int64_t count) {
    const std::vector<float> gate = reference.read(kGate, first, count);
    const std::vector<float> up = reference.read(kUp, first, count);
    const std::vector<float> d_y = reference.read(kDY, first, count);
    std::vector<double> d_gate(count);
    std::vector<double> d_up(count);
    for (int64_t i = 0; i < count; ++i) {
      d_gate[i] = slope(forward.activation, gate[i]) * up[i] * d_y[i];
      d_up[i] = activate(forward.activation, gate[i]) * d_y[i];
    }
    const double magnitude = kTypicalActivation * root_mean_square(d_y);
    reference.expect(kDGate, first, std::move(d_gate), magnitude * root_mean_square(up));
    reference.expect(kDUp, first, std::move(d_up), magnitude);
  });
}

}  // namespace accelbench::ops
