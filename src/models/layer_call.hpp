#pragma once

#include "models/op_list.hpp"
#include "models/weight_loader.hpp"

namespace accelbench::models {

/// Room for a layer's input after its norm, and after quantising.
struct LayerScratch {
  View normed;
  View quantised;
  View scales;
};

/// One use of a linear layer, written as the steps around it:
///
///     LayerCall(stage, scratch, mlp, x, rows).after_norm(gain).gated().into(hidden);
class LayerCall {
 public:
  LayerCall(OpList& stage, const LayerScratch& scratch, const Matrix& matrix, View x, int64_t rows);

  /// Gemma's RMSNorm, with the gain `1 + weight`.
  LayerCall& after_norm(View weight);
  LayerCall& after_layer_norm(View weight, View bias);
  LayerCall& activated(ops::Activation activation);
  /// GELU of the first half of the outputs, times the second half.
  LayerCall& gated();
  /// `rows` of the residual repeat; by default it has as many as the input.
  LayerCall& plus(View residual, int64_t rows = 0);
  LayerCall& rotated(View rotation, int64_t positions, int64_t head_size);
  /// The last outputs are keys and values.
  LayerCall& with_keys_and_values(View keys, View values, int64_t cols,
                                  std::optional<ops::Rows> rows = {});
  /// Adds the ops to the stage.
  void into(View y, std::optional<ops::Rows> rows = {});

 private:
  bool is_short() const;
  void add_product();

  OpList& stage_;
  const LayerScratch& scratch_;
  Matrix matrix_;
  std::optional<OpCall> norm_;
  ops::Linear op_;
  Arguments arguments_;
};

}  // namespace accelbench::models
