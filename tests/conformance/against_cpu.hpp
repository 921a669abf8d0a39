#pragma once

#include <functional>

#include "conformance/conformance.hpp"

namespace accelbench::conformance {

struct NamedOp {
  std::string name;
  ops::Op op;
  /// If given, it multiplies each synthetic input.
  std::function<float(const ops::Operand& operand, int64_t element)> factor = {};
};

inline void PrintTo(const NamedOp& each, std::ostream* out) { *out << each.name; }

/// The first element that differs, described; empty if none does. NaN must match NaN.
std::string first_difference(const std::vector<float>& got, const std::vector<float>& expected,
                             double tolerance);

/// For ops whose definition is code that the cpu back end runs as it is.
class ModelOp : public testing::TestWithParam<NamedOp> {};

}  // namespace accelbench::conformance
