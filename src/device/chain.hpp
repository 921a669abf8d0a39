#pragma once

#include "device/device.hpp"

namespace accelbench {

struct OpCall {
  ops::Op op;
  Arguments arguments;
};

/// Consecutive calls as one kernel, on the operands that it was prepared with. Its results are
/// those of the calls made one by one, within their tolerances.
class Chain : public Handle {
 public:
  /// How many calls it stands for.
  virtual size_t length() const = 0;
  /// Neither allocates nor waits.
  virtual void launch(Stream& stream) = 0;
  virtual std::string description() const = 0;
};

}  // namespace accelbench
