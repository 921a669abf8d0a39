#pragma once

#include "training/state.hpp"

namespace accelbench::training {

/// Where the first weights come from.
struct Origin {
  /// A checkpoint's tensor; it throws UsageError if there is none. Empty for seeded weights.
  std::function<const models::StoredTensor&(const std::string& name)> find;
  /// The known answers' formula, in place of the model's own distributions.
  bool formula = false;
  int64_t seed = 0;
  /// Of the checkpoint's contents.
  std::string digest;

  /// Throws UsageError unless the checkpoint has each tensor, in a type and shape that serve.
  void require_all(const models::Catalogue& catalogue) const;
};

/// Clears the state, and gives it this rank's shards of the weights. Each value depends only on its
/// name and index, so every mesh starts from the same model.
void initialise(Device& device, Stream& stream, const State& state,
                const models::Catalogue& catalogue, const Origin& origin);

}  // namespace accelbench::training
