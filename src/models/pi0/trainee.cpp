// The prefix never sees the suffix, so each Gemma runs on its own. The gradient reaches the prefix,
// and the tower behind it, only through the keys and values that the expert read.

#include "models/pi0/trainee.hpp"

#include <cmath>

#include "models/pi0/weights.hpp"
#include "models/rotation.hpp"

namespace accelbench::pi0 {
namespace {

using models::Block;
using models::Dense;
using models::Input;
using models::KeysAndValues;
using models::Norm;
using models::Tensor;
using models::Tokens;
using Patches = ops::CutPatches;

constexpr float kEpsilon = 1e-6F;

Block::Design gemma(const Tower& tower) {
  return {.width = tower.width,
          .heads = tower.heads,
          .mlp = tower.mlp,
          .kv_heads = 1,
          .head_size = kGemmaHeadSize,
          .norm = Norm::Kind::gemma};
}

}  // namespace

Trainee::Trainee(const Sizes& sizes, const CallShape& shape) : sizes_(sizes), shape_(shape) {
  declare_vision();
  if (shape.prompt > 0) {
    text_table_ =
        catalogue_.add(catalogue_.add_unit(),
                       {{names::kTextTable + "weight", {sizes.vocabulary, sizes.prefix.width}}});
  }
  for (int64_t layer = 0; layer < sizes.prefix.layers; ++layer) {
    // Nothing reads the last layer's output, so it gives only its keys and values.
    const bool last = layer + 1 == sizes.prefix.layers;
    prefix_.emplace_back(catalogue_, names::layer(names::kPrefix, layer),
                         gemma(last ? Tower{.width = sizes.prefix.width} : sizes.prefix));
  }
  declare_suffix();
}

void Trainee::declare_vision() {
  const Tower& tower = sizes_.vision;
  const int unit = catalogue_.add_unit();
  patch_ = Dense::declare(catalogue_, unit,
                          {{names::kVision + "embeddings.patch_embedding", tower.width}},
                          {3, Patches::kPatchSide, Patches::kPatchSide}, true);
  positions_ = catalogue_.add(unit, {{names::kVision + "embeddings.position_embedding.weight",
                                      {kImageTokens, tower.width}}});
  const Block::Design design{.width = tower.width,
                             .heads = tower.heads,
                             .mlp = tower.mlp,
                             .kv_heads = tower.heads,
                             .head_size = kVisionHeadSize,
                             .norm = Norm::Kind::layer,
                             .attention_bias = true,
                             .mlp_bias = true};
  for (int64_t layer = 0; layer < tower.layers; ++layer)
    vision_.emplace_back(catalogue_, names::layer(names::kVision + "encoder.", layer), design);
  vision_norm_ = Norm::declare(catalogue_, names::kVision + "post_layernorm", tower.width,
                               Norm::Kind::layer, kEpsilon);
  projector_ =
      Dense::declare(catalogue_, catalogue_.add_unit(),
                     {{names::kProjector + "linear", sizes_.prefix.width}}, {tower.width}, true);
}

void Trainee::declare_suffix() {
  const int64_t width = sizes_.expert.width;
  const int unit = catalogue_.add_unit();
  const auto dense = [&](const char* name, int64_t outputs, int64_t inputs) {
    return Dense::declare(catalogue_, unit, {{name, outputs}}, {inputs}, true);
  };
  state_proj_ = dense("state_proj", width, kActionSize);
  action_in_ = dense("action_in_proj", width, kActionSize);
  time_mlp_in_ = dense("action_time_mlp_in", width, 2 * width);
  time_mlp_out_ = dense("action_time_mlp_out", width, width);
  action_out_ = dense("action_out_proj", kActionSize, width);
  for (int64_t layer = 0; layer < sizes_.expert.layers; ++layer)
    expert_.emplace_back(catalogue_, names::layer(names::kExpert, layer), gemma(sizes_.expert));
  expert_norm_ =
      Norm::declare(catalogue_, names::kExpert + "norm", width, Norm::Kind::gemma, kEpsilon);
}

std::vector<Input> Trainee::inputs() const {
  using enum Input::Kind;
  return {{fp32_values, shape_.cameras, kImageValues},
          {ids, shape_.prompt, 1},
          {values, 1, kActionSize},
          {values, shape_.horizon, kActionSize},
          {values, 1, sizes_.expert.width},
          {fp32_values, shape_.horizon, kActionSize}};
}

std::vector<double> Trainee::frequencies() const {
  return models::rotary_frequencies(kRopeBase, kGemmaHeadSize);
}

double Trainee::flops() const {
  const auto of_stack = [](const std::vector<Block>& blocks) {
    int64_t parameters = 0;
    for (const Block& block : blocks) parameters += block.matrix_parameters();
    return parameters;
  };
  // Multiply-adds for each token of the three kinds.
  const int64_t of_heads = 2 * sizes_.prefix.heads * kGemmaHeadSize;
  const int64_t of_patch = patch_.matrix.elements() + of_stack(vision_) +
                           projector_.matrix.elements() +
                           sizes_.vision.layers * 2 * kImageTokens * sizes_.vision.width;
  const int64_t of_prefix =
      of_stack(prefix_) + (sizes_.prefix.layers - 1) * shape_.prefix() * of_heads;
  const int64_t of_suffix = of_stack(expert_) + sizes_.expert.layers * shape_.sequence() * of_heads;
  const int64_t of_action = action_in_.matrix.elements() + time_mlp_in_.matrix.elements() +
                            time_mlp_out_.matrix.elements() + action_out_.matrix.elements();
  return 6 * static_cast<double>(shape_.cameras * kImageTokens * of_patch +
                                 shape_.prefix() * of_prefix + shape_.suffix() * of_suffix +
                                 shape_.horizon * of_action + state_proj_.matrix.elements());
}

/// One forward and backward pass, and the tensors that it keeps between them.
class Trainee::Pass {
 public:
  Pass(const Trainee& model, models::Layers& layers, const models::Batch& batch)
      : m_(model),
        layers_(layers),
        schedule_(layers.schedule()),
        batch_(batch),
        image_tokens_{0, model.shape_.cameras * kImageTokens, model.shape_.prefix()},
        text_tokens_{image_tokens_.count, model.shape_.prompt, model.shape_.prefix()},
        state_token_{0, 1, model.shape_.suffix()},
        action_tokens_{1, model.shape_.horizon, model.shape_.suffix()} {}

  Tensor run() {
    const int64_t prefix = m_.shape_.prefix();
    Tensor x = embed_prefix();
    std::vector<Block::Pass> of_prefix;
    for (const Block& block : m_.prefix_)
      x = of_prefix
              .emplace_back(
                  block.forward(layers_, x, batch_.samples, batch_.rotation.rows_from(0, prefix)))
              .y;

    x = embed_suffix();
    const Tensor suffix_rotation = batch_.rotation.rows_from(prefix, m_.shape_.suffix());
    std::vector<Block::Pass> of_expert;
    for (size_t layer = 0; layer < m_.expert_.size(); ++layer)
      x = of_expert
              .emplace_back(m_.expert_[layer].forward(layers_, x, batch_.samples, suffix_rotation,
                                                      of_prefix[layer].own))
              .y;

    const Tensor losses = schedule_.like(batch_.inputs[kTarget]);
    Tensor d_x = predict(x, losses);

    std::vector<KeysAndValues> d_shared(m_.expert_.size());
    for (size_t layer = m_.expert_.size(); layer-- > 0;) {
      const Block::Gradients gradients =
          m_.expert_[layer].backward(layers_, of_expert[layer], batch_.recompute, d_x);
      d_x = gradients.x;
      d_shared[layer] = gradients.earlier;
    }
    embed_suffix_backward(d_x);

    d_x = {};
    for (size_t layer = m_.prefix_.size(); layer-- > 0;)
      d_x = m_.prefix_[layer]
                .backward(layers_, of_prefix[layer], batch_.recompute, d_x, d_shared[layer])
                .x;
    embed_prefix_backward(d_x);
    return losses;
  }

 private:
  float text_scale() const { return std::sqrt(static_cast<float>(m_.sizes_.prefix.width)); }

  /// Copies `cols` columns between matrices whose rows lie as given.
  void copy(const Tensor& from, ops::Rows from_rows, const Tensor& to, ops::Rows to_rows,
            int64_t cols) {
    schedule_.add(ops::CopyRows{from.dtype, to.dtype, to.rows, cols, from_rows, to_rows},
                  {from, to});
  }

  Tensor embed_prefix() {
    const int64_t images = batch_.inputs[kImages].rows;
    const Tensor padded = layers_.tensor(images * kImageTokens, Patches::kPadded);
    schedule_.add(Patches{layers_.dtype(), images}, {batch_.inputs[kImages], padded});
    patches_ = layers_.tensor(padded.rows, Patches::kValues);
    copy(padded, {padded.cols}, patches_, {patches_.cols}, patches_.cols);

    Tensor x = layers_.linear(m_.patch_, patches_);
    x = layers_.add(x, layers_.weights().value(m_.positions_));
    for (const Block& block : m_.vision_)
      x = of_vision_.emplace_back(block.forward(layers_, x, images, {})).y;
    seen_ = layers_.norm(m_.vision_norm_, x);

    const Tensor prefix =
        layers_.tensor(batch_.samples * m_.shape_.prefix(), m_.sizes_.prefix.width);
    layers_.put(layers_.linear(m_.projector_, seen_), prefix, image_tokens_);
    if (m_.text_table_)
      layers_.embed(m_.text_table_, batch_.inputs[kPrompt], text_scale(), prefix, text_tokens_);
    return prefix;
  }

  void embed_prefix_backward(const Tensor& d_prefix) {
    if (m_.text_table_) {
      layers_.embed_backward(m_.text_table_, batch_.inputs[kPrompt], text_scale(),
                             layers_.take(d_prefix, text_tokens_));
      layers_.weights().finish(m_.text_table_.unit);
    }
    const Tensor d_seen =
        layers_.linear_backward(m_.projector_, seen_, layers_.take(d_prefix, image_tokens_));
    layers_.weights().finish(m_.projector_.matrix.unit);

    Tensor d_x = layers_.norm_backward(m_.vision_norm_, of_vision_.back().y, d_seen);
    for (size_t layer = m_.vision_.size(); layer-- > 0;)
      d_x = m_.vision_[layer].backward(layers_, of_vision_[layer], batch_.recompute, d_x).x;
    layers_.sum_into_gradient(m_.positions_, d_x);
    layers_.linear_backward(m_.patch_, patches_, d_x);
    layers_.weights().finish(m_.positions_.unit);
  }

  Tensor embed_suffix() {
    const int64_t width = m_.sizes_.expert.width;
    const Tensor actions = layers_.linear(m_.action_in_, batch_.inputs[kNoisyActions]);
    joined_ = layers_.tensor(actions.rows, 2 * width);
    const ops::Rows once_a_sample{0, static_cast<int32_t>(m_.shape_.horizon), width};
    copy(actions, {width}, joined_, {2 * width}, width);
    schedule_.add(
        ops::CopyRows{
            actions.dtype, actions.dtype, actions.rows, width, once_a_sample, {2 * width}},
        {batch_.inputs[kTime], joined_.part(width, 1, joined_.elements() - width)});
    mixed_ = layers_.linear(m_.time_mlp_in_, joined_);
    hidden_ = layers_.activate(mixed_, ops::Activation::silu, false);

    const Tensor suffix = layers_.tensor(batch_.samples * m_.shape_.suffix(), width);
    layers_.put(layers_.linear(m_.state_proj_, batch_.inputs[kState]), suffix, state_token_);
    layers_.put(layers_.linear(m_.time_mlp_out_, hidden_), suffix, action_tokens_);
    return suffix;
  }

  void embed_suffix_backward(const Tensor& d_suffix) {
    layers_.linear_backward(m_.state_proj_, batch_.inputs[kState],
                            layers_.take(d_suffix, state_token_));
    const Tensor d_hidden =
        layers_.linear_backward(m_.time_mlp_out_, hidden_, layers_.take(d_suffix, action_tokens_));
    const Tensor d_mixed =
        layers_.activate_backward(mixed_, d_hidden, ops::Activation::silu, false);
    const Tensor d_joined = layers_.linear_backward(m_.time_mlp_in_, joined_, d_mixed);
    const Tensor d_actions = schedule_.like(hidden_);
    copy(d_joined, {d_joined.cols}, d_actions, {d_actions.cols}, d_actions.cols);
    layers_.linear_backward(m_.action_in_, batch_.inputs[kNoisyActions], d_actions);
    layers_.weights().finish(m_.action_in_.matrix.unit);
  }

  /// The velocity, its losses and their gradient. Returns the gradient of `suffix`.
  Tensor predict(const Tensor& suffix, const Tensor& losses) {
    const Tensor actions = layers_.take(suffix, action_tokens_);
    const Tensor normed = layers_.norm(m_.expert_norm_, actions);
    const Tensor velocity = layers_.linear(m_.action_out_, normed);
    const Tensor d_velocity = schedule_.like(velocity);
    const auto weight =
        static_cast<float>(batch_.share / static_cast<double>(m_.shape_.horizon * kActionSize));
    schedule_.add(ops::SquaredError{layers_.dtype(), velocity.elements(), weight},
                  {velocity, batch_.inputs[kTarget], losses, d_velocity});

    const Tensor d_normed = layers_.linear_backward(m_.action_out_, normed, d_velocity);
    const Tensor d_suffix = schedule_.like(suffix);
    schedule_.zero(d_suffix);
    layers_.put(layers_.norm_backward(m_.expert_norm_, actions, d_normed), d_suffix,
                action_tokens_);
    return d_suffix;
  }

  const Trainee& m_;
  models::Layers& layers_;
  models::Schedule& schedule_;
  const models::Batch& batch_;
  Tokens image_tokens_, text_tokens_, state_token_, action_tokens_;

  std::vector<Block::Pass> of_vision_;
  Tensor patches_, seen_, joined_, mixed_, hidden_;
};

Tensor Trainee::differentiate(models::Layers& layers, const models::Batch& batch) const {
  return Pass(*this, layers, batch).run();
}

}  // namespace accelbench::pi0
