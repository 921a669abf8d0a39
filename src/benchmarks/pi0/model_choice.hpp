#pragma once

#include "bench/benchmark.hpp"
#include "models/pi0/config.hpp"

// The parameters by which inference and training choose their model.
namespace accelbench::pi0 {

Parameter variant_parameter();
Parameter model_parameter();
Parameter prompt_parameter();

/// A checkpoint decides the variant and the model, and the variant the prompt. Throws UsageError.
Fields model_defaults(const Fields& params);

struct ModelChoice {
  Variant variant = Variant::pi0;
  Sizes sizes;
  /// Null for synthetic weights.
  std::shared_ptr<const models::Checkpoint> checkpoint;

  /// Throws UsageError if `weights` are of another variant or size than the parameters name.
  static ModelChoice of(const Fields& params);
};

}  // namespace accelbench::pi0
