#pragma once

#include <optional>

#include "core/fields.hpp"
#include "models/pi0/checkpoint.hpp"
#include "models/pi0/observation.hpp"

namespace accelbench::pi0 {

/// What the parameters of `pi0.infer` ask for, with any files opened. Throws UsageError.
class Workload {
 public:
  explicit Workload(const Fields& params);

  DType precision() const { return precision_; }
  const Sizes& sizes() const { return sizes_; }
  CallShape shape() const { return first_.call_shape(steps_); }
  /// It may refer to this object.
  models::WeightSource weights() const;
  /// Set 0 is the file's, if there is one; the others are synthetic.
  Observation input(int64_t set) const;

  /// Replaces the parameters that the files decide, and adds the files' digests.
  void describe(Fields& params) const;

 private:
  DType precision_;
  int64_t seed_;
  int64_t steps_;
  std::optional<Checkpoint> checkpoint_;
  Sizes sizes_;
  Fields digests_;
  Observation first_;  // without values, unless it came from a file
};

}  // namespace accelbench::pi0
