#pragma once

#include "models/layers/block.hpp"
#include "models/pi0/config.hpp"

namespace accelbench::pi0 {

using graph::Tensor;

/// Sines, then cosines.
std::vector<float> time_embedding(double time, int64_t size);

/// The Pi0 policy, or Pi0.5. It has only the weights that its actions depend on. Its forward pass
/// is in model.cpp, and its loss and backward pass in training.cpp.
class Model final : public models::Trainable {
 public:
  /// For training. `kTime` is the time's embedding, and `kTarget` the velocity to predict.
  enum InputSlot { kImages, kPrompt, kState, kNoisyActions, kTime, kTarget };
  /// Of the graph that `sample_actions` makes.
  enum Stage { kVision, kPrefix, kExpert, kStages };

  /// The operands of `sample_actions`. The samples' rows are stacked.
  struct Call {
    /// In fp32, but for the prompt's ids.
    Tensor images, prompt, state, noise;
    /// A row for each position, and one for each step's time.
    Tensor rope, times;
  };

  /// Training uses neither the shape's batch nor its steps.
  Model(const Sizes& sizes, const CallShape& shape);

  const Sizes& sizes() const { return sizes_; }
  const CallShape& shape() const { return shape_; }

  /// Adds one call of the policy. It names these, as `[batch x rows, columns]`:
  ///
  ///     "prefix"                    the embedded images and prompt
  ///     "keys", "values" by layer   the KV cache of the prefix and the suffix
  ///     "actions" by step           in fp32: the noise, then the result of each step
  ///     "features" by step          the actions, mixed with the time; in Pi0.5 only embedded
  ///     "modulations"               Pi0.5's, with a row for each step
  ///
  /// and these of the latest step, in memory that all the steps share:
  ///
  ///     "suffix"                    Pi0's embedded actions, after its state in the first step
  ///     "queries", "output" by layer   of the expert
  ///     "rounded"                   the actions that the next step starts from
  void sample_actions(models::Layers& layers, const Call& call) const;

  std::vector<models::Input> inputs() const override;
  std::vector<double> frequencies() const override;
  int64_t sequence() const override { return shape_.sequence(); }
  double flops() const override;
  Tensor differentiate(models::Layers& layers, const models::Batch& batch) const override;

 private:
  /// The tensors of a forward pass, which the backward pass and the checks need.
  struct Pass {
    int64_t samples = 0;
    Tensor rope;
    /// Whether `suffix` has the state's token.
    bool has_state = false;
    Tensor patches, image_features;
    Tensor suffix, joined, before_activation, features, normed;
    /// Of Pi0.5's time.
    Tensor time_hidden, time_activated, before_condition, condition, modulations;
    std::vector<models::Block::Pass> vision, prefix, expert;
  };

  void declare_vision();
  void declare_suffix();
  void declare_modulations();

  Tensor embed_prefix(models::Layers& layers, Pass& pass, const Tensor& images,
                      const Tensor& prompt) const;
  /// `caches` has one for each layer, or is empty.
  void run_prefix(models::Layers& layers, Pass& pass, Tensor x,
                  const std::vector<models::KeysAndValues>& caches = {}) const;
  void embed_state(models::Layers& layers, Pass& pass, const Tensor& state) const;
  Tensor embed_time(models::Layers& layers, Pass& pass, const Tensor& time) const;
  void embed_actions(models::Layers& layers, Pass& pass, const Tensor& actions,
                     const Tensor& time) const;
  Tensor velocity(models::Layers& layers, Pass& pass, const Tensor& actions,
                  const Tensor& time) const;

  /// Returns the gradient that the expert gives each layer's keys and values of the prefix.
  std::vector<models::KeysAndValues> suffix_backward(models::Layers& layers, const Pass& pass,
                                                     const models::Batch& batch,
                                                     const Tensor& d_velocity) const;
  void embed_suffix_backward(models::Layers& layers, const Pass& pass, const models::Batch& batch,
                             const Tensor& d_suffix) const;
  void embed_time_backward(models::Layers& layers, const Pass& pass, const models::Batch& batch,
                           const Tensor& d_modulations) const;
  void embed_prefix_backward(models::Layers& layers, const Pass& pass, const models::Batch& batch,
                             const Tensor& d_prefix) const;

  bool is_pi05() const { return shape_.variant == Variant::pi05; }
  /// The parts of Pi0.5's modulations, or of their gradient. Pi0 has none, and they are empty.
  models::Block::Modulations of_layer(size_t layer, const Tensor& modulations) const;
  models::Modulation of_last_norm(const Tensor& modulations) const;

  // Where each kind of token lies in the prefix or in the suffix.
  graph::Tokens image_tokens() const { return {0, shape_.cameras * kImageTokens, shape_.prefix()}; }
  graph::Tokens text_tokens() const {
    return {image_tokens().count, shape_.prompt, shape_.prefix()};
  }
  graph::Tokens state_token() const { return {0, 1, shape_.suffix()}; }
  graph::Tokens action_tokens() const {
    return {shape_.state_tokens(), shape_.horizon, shape_.suffix()};
  }
  float text_scale() const;

  Sizes sizes_;
  CallShape shape_;

  models::Dense patch_;
  models::Weight positions_;
  std::vector<models::Block> vision_;
  models::Norm vision_norm_;
  models::Dense projector_;

  models::Weight text_table_;
  std::vector<models::Block> prefix_;

  models::Dense state_proj_;
  models::Dense action_in_;
  models::Dense time_mlp_in_;
  models::Dense time_mlp_out_;
  /// Every adaptive norm's layer, as one.
  models::Dense modulation_;
  std::vector<models::Block> expert_;
  models::Norm expert_norm_;
  models::Dense action_out_;
};

}  // namespace accelbench::pi0
