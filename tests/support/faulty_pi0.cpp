// Faults that strike the tiny Pi0 policy.

#include <chrono>
#include <cmath>

#include "support/faulty_device.hpp"

namespace faulty {
namespace {

/// The patches' product gives NaN for all but the first images that it sees.
const ProductFault kOtherImages("other-images", [](const Product& product) {
  if (product.k != 512 || product.n != 144) return false;
  static const float first = product.a[0];
  if (product.a[0] == first) return false;
  product.fill(NAN);
  return true;
});

/// The last GEMM of a step. Its rows are each sample's state and actions. One of 128 rows merges
/// two layers' weights, and one of a single row folds a shift.
bool is_velocity(const Product& product) {
  return product.k == 128 && product.n == 32 && product.m != 128 && product.m != 1;
}

void scale_from_row(const Product& product, int64_t first, float factor) {
  for (int64_t row = first; row < product.m; ++row) {
    for (int64_t column = 0; column < product.n; ++column) product.at(row, column) *= factor;
  }
}

/// Once, one velocity is off by less than any tolerance. With one step, tuning and verification
/// take ten of these products, and warm-up is over a second after them.
const ProductFault kOneCall("one-call", [](const Product& product) {
  using Clock = std::chrono::steady_clock;
  static int seen = 0;
  if (!is_velocity(product) || ++seen <= 10) return false;
  static const Clock::time_point warm = Clock::now() + std::chrono::seconds(1);
  static int since_warm = 0;
  if (Clock::now() < warm || ++since_warm != 3) return false;
  product.at(product.m - 1, product.n - 1) += 1e-5F;
  return true;
});

/// The last two actions' velocities are always 0.2% too large on the timed path, which runs first.
const ProductFault kLastSample("last-sample", [](const Product& product) {
  if (!is_velocity(product)) return false;
  static const float* const of_timed_path = product.c;
  if (product.c != of_timed_path) return false;
  scale_from_row(product, product.m - 2, 1.002F);
  return true;
});

/// Every velocity is 5% too large, on both paths alike.
const ProductFault kEveryVelocity("every-velocity", [](const Product& product) {
  if (is_velocity(product)) scale_from_row(product, 0, 1.05F);
  return is_velocity(product);
});

}  // namespace
}  // namespace faulty
