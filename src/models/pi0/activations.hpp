#pragma once

#include "models/layer_call.hpp"
#include "models/pi0/config.hpp"

namespace accelbench::pi0 {

/// Sines, then cosines.
std::vector<float> time_embedding(double time, int64_t width);

/// Where each of the small inputs lies in one block, so that a single copy brings them all.
struct SmallInputs {
  explicit SmallInputs(const CallShape& shape);

  int64_t noise = 0;
  int64_t state;
  int64_t tokens;
  int64_t bytes;
};

/// What a tower reuses from layer to layer.
struct Workspace {
  View x;
  View q;
  View mixed;
  View hidden;
  models::LayerScratch scratch;
};

/// The device memory of one call. What a check looks at is kept, and the rest is reused.
class Activations {
 public:
  /// Without a device it only counts the bytes.
  Activations(Device* device, const Sizes& sizes, const CallShape& shape, DType precision);

  int64_t bytes() const { return varying_.bytes() + constant_.bytes(); }
  /// Fills the tables that depend only on the sizes and the number of steps.
  void fill_tables(Stream& stream, const Sizes& sizes, const CallShape& shape, DType dtype) const;
  void poison(Stream& stream) const { varying_.fill(stream, kPoisonByte); }

  View images;
  View small_inputs;

  /// `[batch, prefix, width]`: the image tokens, then the prompt's.
  View embedded_prefix;
  /// For each layer, `[batch, prefix + suffix, head size]`.
  std::vector<View> keys;
  std::vector<View> values;
  /// In fp32, before each step and after the last. The first is the noise.
  std::vector<View> actions;
  /// For each step, `[batch, horizon, width]`: the actions mixed with the time.
  std::vector<View> action_features;
  /// For each of the expert's layers in the latest step, `[batch, suffix, heads x head size]` and
  /// `[batch, suffix, width]`. A kernel that runs several layers writes only its last output.
  std::vector<View> expert_queries;
  std::vector<View> expert_outputs;
  /// For each step, `[batch, suffix, 32]`; the state token's row means nothing.
  std::vector<View> velocities;

  /// The vision tower's too.
  Workspace of_prefix;
  /// Its `x` and `q` are the last layer's.
  Workspace of_expert;
  View vision_keys;
  View vision_values;
  View rounded_state;
  View rounded_actions;
  View embedded_suffix;

  /// `[prefix + suffix, head size / 2]` pairs of cosine and sine.
  View rotation;
  /// For each step, `[batch, horizon, 2 width]`: room for an action, then the step's time
  /// embedding.
  std::vector<View> action_and_time;
  /// In place of those: `[width, 32]`, and a bias for each step. See `merge_action_input`.
  View merged_action_in;
  View time_biases;

 private:
  Workspace take_workspace(DType dtype, int64_t of_width, int64_t of_heads, int64_t of_mlp);

  models::Arena varying_;
  models::Arena constant_;
};

}  // namespace accelbench::pi0
