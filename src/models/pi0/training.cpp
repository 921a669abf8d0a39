// Pi0's flow-matching loss and its backward pass. The gradient reaches the prefix, and the vision
// tower behind it, only through the keys and values that the expert read.

#include "models/pi0/model.hpp"

namespace accelbench::pi0 {

using models::Batch;
using models::Block;
using models::Input;
using models::KeysAndValues;
using models::Layers;

Tensor Model::differentiate(Layers& layers, const Batch& batch) const {
  const std::vector<Tensor>& inputs = batch.inputs;
  Pass pass{batch.samples, batch.rope};
  run_prefix(layers, pass, embed_prefix(layers, pass, inputs[kImages], inputs[kPrompt]));
  if (!is_pi05()) embed_state(layers, pass, inputs[kState]);
  const Tensor time = embed_time(layers, pass, inputs[kTime]);
  const Tensor predicted =
      dense(layers.graph(), velocity(layers, pass, inputs[kNoisyActions], time));
  const auto weight =
      static_cast<float>(batch.share / static_cast<double>(shape_.horizon * kActionSize));
  const auto [losses, d_velocity] =
      squared_error(layers.graph(), predicted, inputs[kTarget], weight);

  const std::vector<KeysAndValues> d_shared = suffix_backward(layers, pass, batch, d_velocity);
  Tensor d_x;
  for (size_t layer = prefix_.size(); layer-- > 0;)
    d_x = prefix_[layer]
              .backward(layers, pass.prefix[layer], batch.recompute, d_x, d_shared[layer])
              .x;
  embed_prefix_backward(layers, pass, batch, d_x);
  return losses;
}

std::vector<KeysAndValues> Model::suffix_backward(Layers& layers, const Pass& pass,
                                                  const Batch& batch,
                                                  const Tensor& d_velocity) const {
  graph::Graph& graph = layers.graph();
  Tensor d_x = layers.tensor(pass.suffix.rows, kActionSize);
  zero(graph, d_x);
  copy(graph, d_velocity, d_x.tokens(action_tokens()));
  const Tensor d_modulations = graph.like(pass.modulations);
  // No branch follows the last norm, so nothing else writes the gradient of its gate.
  if (is_pi05()) zero(graph, d_modulations);
  d_x = layers.norm_backward(expert_norm_, pass.expert.back().y,
                             layers.linear_backward(action_out_, pass.normed, d_x), {},
                             of_last_norm(pass.modulations), of_last_norm(d_modulations));

  std::vector<KeysAndValues> d_shared(expert_.size());
  for (size_t layer = expert_.size(); layer-- > 0;) {
    const Block::Gradients gradients = expert_[layer].backward(
        layers, pass.expert[layer], batch.recompute, d_x, {}, of_layer(layer, d_modulations));
    d_x = gradients.x;
    d_shared[layer] = gradients.earlier;
  }
  embed_suffix_backward(layers, pass, batch, d_x);
  if (is_pi05()) embed_time_backward(layers, pass, batch, d_modulations);
  return d_shared;
}

void Model::embed_suffix_backward(Layers& layers, const Pass& pass, const Batch& batch,
                                  const Tensor& d_suffix) const {
  graph::Graph& graph = layers.graph();
  Tensor d_x = d_suffix;
  if (!is_pi05()) {
    layers.linear_backward(state_proj_, batch.inputs[kState],
                           dense(graph, d_x.tokens(state_token())));
    d_x = layers.linear_backward(time_mlp_out_, pass.features,
                                 dense(graph, d_x.tokens(action_tokens())));
    d_x = layers.activate_backward(pass.before_activation, d_x, ops::Activation::silu, false);
    d_x = layers.linear_backward(time_mlp_in_, pass.joined, d_x);
    d_x = dense(graph, d_x.columns(0, sizes_.expert.hidden_size));
  }
  layers.linear_backward(action_in_, batch.inputs[kNoisyActions], d_x);
  layers.finish(action_in_.matrix);
}

void Model::embed_time_backward(Layers& layers, const Pass& pass, const Batch& batch,
                                const Tensor& d_modulations) const {
  Tensor d_x = layers.linear_backward(modulation_, pass.condition, d_modulations);
  d_x = layers.activate_backward(pass.before_condition, d_x, ops::Activation::silu, false);
  d_x = layers.linear_backward(time_mlp_out_, pass.time_activated, d_x);
  d_x = layers.activate_backward(pass.time_hidden, d_x, ops::Activation::silu, false);
  layers.linear_backward(time_mlp_in_, batch.inputs[kTime], d_x);
  layers.finish(modulation_.matrix);
}

void Model::embed_prefix_backward(Layers& layers, const Pass& pass, const Batch& batch,
                                  const Tensor& d_prefix) const {
  graph::Graph& graph = layers.graph();
  if (text_table_) {
    layers.embed_backward(text_table_, batch.inputs[kPrompt], text_scale(),
                          dense(graph, d_prefix.tokens(text_tokens())));
    layers.finish(text_table_);
  }
  Tensor d_x = layers.linear_backward(projector_, pass.image_features,
                                      dense(graph, d_prefix.tokens(image_tokens())));
  layers.finish(projector_.matrix);

  d_x = layers.norm_backward(vision_norm_, pass.vision.back().y, d_x);
  for (size_t layer = vision_.size(); layer-- > 0;)
    d_x = vision_[layer].backward(layers, pass.vision[layer], batch.recompute, d_x).x;
  layers.sum_into_gradient(positions_, d_x);
  layers.linear_backward(patch_, pass.patches, d_x);
  layers.finish(positions_);
}

std::vector<Input> Model::inputs() const {
  using enum Input::Kind;
  return {{fp32_values, shape_.cameras, kImageValues},  {ids, shape_.prompt, 1},
          {values, shape_.state_tokens(), kActionSize}, {values, shape_.horizon, kActionSize},
          {values, 1, sizes_.expert.hidden_size},       {fp32_values, shape_.horizon, kActionSize}};
}

double Model::flops() const {
  const auto of_stack = [](const std::vector<Block>& blocks) {
    int64_t parameters = 0;
    for (const Block& block : blocks) parameters += block.matrix_parameters();
    return parameters;
  };
  // Multiply-adds for each token of the three kinds.
  const int64_t of_heads = 2 * sizes_.prefix.heads * kGemmaHeadSize;
  const int64_t of_patch = patch_.matrix.elements() + of_stack(vision_) +
                           projector_.matrix.elements() +
                           sizes_.vision.layers * 2 * kImageTokens * sizes_.vision.hidden_size;
  const int64_t of_prefix =
      of_stack(prefix_) + (sizes_.prefix.layers - 1) * shape_.prefix() * of_heads;
  const int64_t of_suffix = of_stack(expert_) + sizes_.expert.layers * shape_.sequence() * of_heads;
  const int64_t of_action = action_in_.matrix.elements() + action_out_.matrix.elements();
  // Pi0 mixes the time into each action, and Pi0.5 embeds it once.
  const int64_t of_time = (is_pi05() ? 1 : shape_.horizon) *
                          (time_mlp_in_.matrix.elements() + time_mlp_out_.matrix.elements() +
                           modulation_.matrix.elements());
  return 6 *
         static_cast<double>(shape_.cameras * kImageTokens * of_patch +
                             shape_.prefix() * of_prefix + shape_.suffix() * of_suffix +
                             shape_.horizon * of_action + of_time + state_proj_.matrix.elements());
}

}  // namespace accelbench::pi0
