// Pi0, as openpi defines it: SigLIP on each camera, Gemma over the image and prompt tokens (the
// prefix), and a smaller Gemma (the expert) over the state and the actions (the suffix). The expert
// attends to the prefix, and gives the velocity along which noise flows to actions.
//
// Pi0.5 differs in two ways. Its state is written in the prompt, so the suffix is only the actions.
// And the time is not mixed into those: it gives each of the expert's norms a scale and a shift,
// and each residual branch a gate.

#include "models/pi0/model.hpp"

#include <cmath>
#include <numbers>

#include "models/layers/layers.hpp"
#include "models/rope.hpp"

namespace accelbench::pi0 {

using models::Block;
using models::Dense;
using models::Fp8Use;
using models::KeysAndValues;
using models::Layers;
using models::Modulation;
using models::Norm;

Tensor Model::embed_prefix(Layers& layers, Pass& pass, const Tensor& images,
                           const Tensor& prompt) const {
  graph::Graph& graph = layers.graph();
  const Tensor patches = cut_patches(graph, images, layers.dtype());
  pass.patches = dense(graph, patches.columns(0, layers.value(patch_.matrix).cols));
  Tensor x = layers.linear(patch_, pass.patches);
  x = affine(graph, x, {.residual = layers.value(positions_)});
  for (const Block& block : vision_)
    x = pass.vision.emplace_back(block.forward(layers, x, {.samples = images.rows})).y;
  pass.image_features = layers.norm(vision_norm_, x);

  const Tensor prefix = layers.tensor(pass.samples * shape_.prefix(), sizes_.prefix.hidden_size);
  copy(graph, layers.linear(projector_, pass.image_features), prefix.tokens(image_tokens()));
  if (text_table_)
    embed(graph, prompt, layers.value(text_table_), text_scale(), prefix.tokens(text_tokens()));
  return prefix;
}

/// The prefix never sees the suffix, so it runs on its own, for its keys and values.
void Model::run_prefix(Layers& layers, Pass& pass, Tensor x,
                       const std::vector<KeysAndValues>& caches) const {
  Block::Context context{pass.samples, pass.rope.rows_from(0, shape_.prefix())};
  for (size_t layer = 0; layer < prefix_.size(); ++layer) {
    if (!caches.empty()) context.cache = caches[layer];
    x = pass.prefix.emplace_back(prefix_[layer].forward(layers, x, context)).y;
  }
}

void Model::embed_state(Layers& layers, Pass& pass, const Tensor& state) const {
  pass.has_state = true;
  pass.suffix = layers.tensor(pass.samples * shape_.suffix(), sizes_.expert.hidden_size);
  copy(layers.graph(), layers.linear(state_proj_, state), pass.suffix.tokens(state_token()));
}

/// What the expert takes of each time: for Pi0 its sines and cosines as they are, and for Pi0.5 the
/// modulations.
Tensor Model::embed_time(Layers& layers, Pass& pass, const Tensor& time) const {
  if (!is_pi05()) return time;
  pass.time_hidden = layers.linear(time_mlp_in_, time);
  pass.time_activated = layers.activate(pass.time_hidden, ops::Activation::silu, false);
  pass.before_condition = layers.linear(time_mlp_out_, pass.time_activated);
  pass.condition = layers.activate(pass.before_condition, ops::Activation::silu, false);
  return layers.linear(modulation_, pass.condition);
}

void Model::embed_actions(Layers& layers, Pass& pass, const Tensor& actions,
                          const Tensor& time) const {
  if (is_pi05()) {
    pass.suffix = pass.features = layers.linear(action_in_, actions);
    return;
  }
  graph::Graph& graph = layers.graph();
  const int64_t size = sizes_.expert.hidden_size;
  pass.joined = layers.tensor(actions.rows, 2 * size);
  copy(graph, layers.linear(action_in_, actions), pass.joined.columns(0, size));
  copy(graph, time.repeated(actions.rows / time.rows), pass.joined.columns(size, size));
  pass.before_activation = layers.linear(time_mlp_in_, pass.joined);
  pass.features = layers.activate(pass.before_activation, ops::Activation::silu, false);
  const Tensor embedded = layers.linear(time_mlp_out_, pass.features);
  if (pass.has_state) return copy(graph, embedded, pass.suffix.tokens(action_tokens()));
  pass.suffix = embedded;
}

/// `time` is embedded, with a row for each sample or one for all. A state's token comes along to
/// the end, as one more row costs less than a pass of its own.
Tensor Model::velocity(Layers& layers, Pass& pass, const Tensor& actions,
                       const Tensor& time) const {
  embed_actions(layers, pass, actions, time);
  if (is_pi05()) pass.modulations = time;
  const int64_t tokens = pass.suffix.rows / pass.samples;
  const graph::Tokens earlier{0, shape_.sequence() - tokens, shape_.sequence()};
  Block::Context context{.samples = pass.samples,
                         .rope = pass.rope.rows_from(earlier.count, tokens),
                         .is_second_block = earlier.count > shape_.prefix()};
  Tensor x = pass.suffix;
  pass.expert.clear();
  for (size_t layer = 0; layer < expert_.size(); ++layer) {
    const Block::Pass& of_prefix = pass.prefix[layer];
    const auto& [keys, values] = context.cache = of_prefix.context.cache;
    context.earlier =
        keys ? KeysAndValues{keys.tokens(earlier), values.tokens(earlier)} : of_prefix.own;
    context.modulations = of_layer(layer, pass.modulations);
    x = pass.expert.emplace_back(expert_[layer].forward(layers, x, context)).y;
  }
  pass.normed = layers.norm(expert_norm_, x, of_last_norm(pass.modulations));
  return layers.linear(action_out_, pass.normed)
      .tokens({tokens - shape_.horizon, shape_.horizon, tokens});
}

void Model::sample_actions(Layers& layers, const Call& call) const {
  graph::Graph& graph = layers.graph();
  Pass pass{shape_.batch, call.rope};
  graph.begin_stage("vision");
  const Tensor prefix = embed_prefix(layers, pass, call.images, call.prompt);
  graph.name("prefix", 0, prefix);

  graph.begin_stage("prefix");
  std::vector<KeysAndValues> caches;
  for (int64_t layer = 0; layer < sizes_.prefix.layers; ++layer) {
    const auto cache = [&](const char* name) {
      graph.name(name, layer,
                 graph.tensor(layers.dtype(), shape_.batch * shape_.sequence(), kGemmaHeadSize,
                              graph::Kind::state));
      return graph.named(name, layer);
    };
    caches.push_back({cache("keys"), cache("values")});
  }
  run_prefix(layers, pass, prefix, caches);

  graph.begin_stage("expert");
  graph::EulerResult actions{call.noise, convert(graph, call.noise, layers.dtype())};
  graph.name("actions", 0, actions.next);
  const Tensor times = embed_time(layers, pass, call.times);
  if (is_pi05()) {
    graph.name("modulations", 0, times);
  } else {
    embed_state(layers, pass, convert(graph, call.state, layers.dtype()));
  }
  for (int64_t step = 0; step < shape_.steps; ++step) {
    const Tensor direction = velocity(layers, pass, actions.rounded, times.rows_from(step, 1));
    actions = euler_step(graph, actions.next, direction, -1 / static_cast<float>(shape_.steps));
    pass.has_state = false;

    if (!is_pi05()) graph.name("suffix", 0, pass.suffix);
    graph.name("features", step, pass.features);
    graph.name("actions", step + 1, actions.next);
    graph.name("rounded", 0, actions.rounded);
    for (int64_t layer = 0; layer < sizes_.expert.layers; ++layer) {
      graph.name("queries", layer, pass.expert[layer].q);
      graph.name("output", layer, pass.expert[layer].y);
    }
  }
}

/// The angles reach 1571 radians, so they are taken in float64.
std::vector<float> time_embedding(double time, int64_t size) {
  constexpr double kShortestPeriod = 0.004;
  constexpr double kLongestPeriod = 4;
  const int64_t half = size / 2;
  std::vector<float> embedding(size);
  for (int64_t i = 0; i < half; ++i) {
    const double period =
        kShortestPeriod * std::pow(kLongestPeriod / kShortestPeriod,
                                   static_cast<double>(i) / static_cast<double>(half - 1));
    embedding[i] = static_cast<float>(std::sin(2 * std::numbers::pi * time / period));
    embedding[half + i] = static_cast<float>(std::cos(2 * std::numbers::pi * time / period));
  }
  return embedding;
}

Block::Modulations Model::of_layer(size_t layer, const Tensor& modulations) const {
  if (!modulations) return {};
  const auto first = static_cast<int64_t>(2 * layer);
  return {Modulation::of_norm(first, modulations, sizes_.expert.hidden_size),
          Modulation::of_norm(first + 1, modulations, sizes_.expert.hidden_size)};
}

Modulation Model::of_last_norm(const Tensor& modulations) const {
  if (!modulations) return {};
  return Modulation::of_norm(2 * sizes_.expert.layers, modulations, sizes_.expert.hidden_size);
}

float Model::text_scale() const { return std::sqrt(static_cast<float>(sizes_.prefix.hidden_size)); }

std::vector<double> Model::frequencies() const {
  return models::rope_frequencies(kRopeBase, kGemmaHeadSize);
}

// The weights.

namespace {

using Patches = ops::CutPatches;

constexpr float kEpsilon = 1e-6F;

/// Only the MLPs of SigLIP and the prefix train in fp8, which is five sixths of the arithmetic.
/// The attentions' projections would triple the gradients' error, and the expert has so few tokens
/// that casting its weights would cost about what fp8 saves.
Fp8Use in_fp8(int64_t tokens) { return {Fp8Use::When::always, tokens}; }

Block::Design gemma(const Tower& tower, ops::Mask mask, Norm::Kind norm, Fp8Use mlp_fp8) {
  return {.hidden_size = tower.hidden_size,
          .heads = tower.heads,
          .intermediate_size = tower.intermediate_size,
          .kv_heads = 1,
          .head_size = kGemmaHeadSize,
          .mask = mask,
          .norm = norm,
          .attention_fp8 = {},
          .mlp_fp8 = mlp_fp8};
}

}  // namespace

Model::Model(const Sizes& sizes, const CallShape& shape) : sizes_(sizes), shape_(shape) {
  declare_vision();
  if (shape.prompt > 0) {
    text_table_ =
        layout_.add(layout_.add_unit(),
                    {{names::kTextTable + "weight", {sizes.vocabulary, sizes.prefix.hidden_size}}});
  }
  for (int64_t layer = 0; layer < sizes.prefix.layers; ++layer) {
    // Nothing reads the last layer's output, so it gives only its keys and values.
    const bool last = layer + 1 == sizes.prefix.layers;
    prefix_.emplace_back(layout_, names::layer(names::kPrefix, layer),
                         gemma(last ? Tower{.hidden_size = sizes.prefix.hidden_size} : sizes.prefix,
                               ops::Mask::none, Norm::Kind::gemma, in_fp8(shape.prefix())));
  }
  if (is_pi05()) declare_modulations();
  declare_suffix();
}

void Model::declare_vision() {
  const Tower& tower = sizes_.vision;
  const int unit = layout_.add_unit();
  patch_ = Dense::declare(layout_, unit,
                          {{names::kVision + "embeddings.patch_embedding", tower.hidden_size}},
                          {3, Patches::kPatchSide, Patches::kPatchSide}, true);
  positions_ = layout_.add(unit, {{names::kVision + "embeddings.position_embedding.weight",
                                   {kImageTokens, tower.hidden_size}}});
  const Block::Design design{.hidden_size = tower.hidden_size,
                             .heads = tower.heads,
                             .intermediate_size = tower.intermediate_size,
                             .kv_heads = tower.heads,
                             .head_size = kVisionHeadSize,
                             .norm = Norm::Kind::layer,
                             .attention_bias = true,
                             .mlp_bias = true,
                             .attention_fp8 = {},
                             .mlp_fp8 = in_fp8(shape_.cameras * kImageTokens)};
  for (int64_t layer = 0; layer < tower.layers; ++layer)
    vision_.emplace_back(layout_, names::layer(names::kVision + "encoder.", layer), design);
  vision_norm_ = Norm::declare(layout_, names::kVision + "post_layernorm", tower.hidden_size,
                               Norm::Kind::layer, kEpsilon);
  projector_ = Dense::declare(layout_, layout_.add_unit(),
                              {{names::kProjector + "linear", sizes_.prefix.hidden_size}},
                              {tower.hidden_size}, true);
}

void Model::declare_suffix() {
  const int64_t size = sizes_.expert.hidden_size;
  const int unit = layout_.add_unit();
  const auto dense = [&](const char* name, int64_t outputs, int64_t inputs) {
    return Dense::declare(layout_, unit, {{name, outputs}}, {inputs}, true);
  };
  if (!is_pi05()) state_proj_ = dense("state_proj", size, kActionSize);
  action_in_ = dense("action_in_proj", size, kActionSize);
  if (!is_pi05()) {
    time_mlp_in_ = dense("action_time_mlp_in", size, 2 * size);
    time_mlp_out_ = dense("action_time_mlp_out", size, size);
  }
  action_out_ = dense("action_out_proj", kActionSize, size);
  // The state sees the prefix and itself, and the actions see everything.
  const ops::Mask mask = is_pi05() ? ops::Mask::none : ops::Mask::two_blocks;
  const Norm::Kind norm = is_pi05() ? Norm::Kind::adaptive : Norm::Kind::gemma;
  for (int64_t layer = 0; layer < sizes_.expert.layers; ++layer)
    expert_.emplace_back(layout_, names::layer(names::kExpert, layer),
                         gemma(sizes_.expert, mask, norm, {}));
  expert_norm_ = Norm::declare(layout_, names::kExpert + "norm", size, norm, kEpsilon);
}

void Model::declare_modulations() {
  const int64_t size = sizes_.expert.hidden_size;
  const int unit = layout_.add_unit();
  time_mlp_in_ = Dense::declare(layout_, unit, {{"time_mlp_in", size}}, {size}, true);
  time_mlp_out_ = Dense::declare(layout_, unit, {{"time_mlp_out", size}}, {size}, true);
  std::vector<Dense::Output> norms;
  for (int64_t layer = 0; layer < sizes_.expert.layers; ++layer) {
    for (const char* norm : {"input_layernorm.dense", "post_attention_layernorm.dense"})
      norms.push_back({names::layer(names::kExpert, layer) + norm, 3 * size});
  }
  norms.push_back({names::kExpert + "norm.dense", 3 * size});
  modulation_ = Dense::declare(layout_, unit, norms, {size}, true);
}

}  // namespace accelbench::pi0
