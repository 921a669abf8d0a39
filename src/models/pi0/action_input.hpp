#pragma once

#include "models/pi0/activations.hpp"
#include "models/pi0/weights.hpp"

namespace accelbench::pi0 {

/// `time_mlp_in` is linear in `action_in`'s result and in the time's embedding, so the two layers
/// are one narrow matrix with a bias for each step. Fills `merged_action_in` and `time_biases`.
void merge_action_input(Stream& stream, const Weights& weights, const Activations& activations,
                        const CallShape& shape);

}  // namespace accelbench::pi0
