// Faults that strike the tiny Pi0 policy.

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

}  // namespace
}  // namespace faulty
