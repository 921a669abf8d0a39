#pragma once

#include "conformance/conformance.hpp"

namespace accelbench::conformance {

struct NamedOp {
  const char* name;
  ops::Op op;
};

inline void PrintTo(const NamedOp& each, std::ostream* out) { *out << each.name; }

/// For ops whose definition is code that the cpu back end runs as it is.
class ModelOp : public testing::TestWithParam<NamedOp> {};

}  // namespace accelbench::conformance
