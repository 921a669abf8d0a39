// Pi0, as openpi defines it: SigLIP on each camera, Gemma over the image and prompt tokens, and a
// smaller Gemma that attends to them while it turns noise into actions.

#include "models/pi0/model.hpp"

#include <cmath>

namespace accelbench::pi0 {
namespace {

using models::LayerCall;
using models::OpList;
using ops::Activation;
using ops::Rows;

/// A run of positions in the one sequence that both Gemmas share.
struct Tokens {
  int64_t first;
  int64_t count;
};

class Model {
 public:
  Model(const Weights& weights, const Activations& activations, const CallShape& shape)
      : w_(weights), a_(activations), shape_(shape), dtype_(activation_dtype(weights.precision)) {}

  void embed_prefix(OpList& stage) const {
    const int64_t images = shape_.batch * shape_.cameras;
    const int64_t rows = images * kImageTokens;
    stage.add(ops::CutPatches{dtype_, images}, {a_.images, a_.hidden});
    layer(stage, w_.patch, a_.hidden, rows).plus(w_.positions, kImageTokens).into(a_.x);
    for (const VisionLayer& weights : w_.vision) vision_layer(stage, weights, images);

    const int64_t width = w_.sizes.prefix.width;
    const int64_t image_tokens = shape_.cameras * kImageTokens;
    normed_layer(stage, w_.projector, w_.vision_norm, rows)
        .into(a_.embedded_prefix, Rows::within(image_tokens, shape_.prefix(), width));
    if (shape_.prompt == 0) return;
    const ops::Embed text{dtype_,
                          shape_.batch * shape_.prompt,
                          width,
                          w_.sizes.vocabulary,
                          std::sqrt(static_cast<float>(width)),
                          Rows::within(shape_.prompt, shape_.prefix(), width)};
    stage.add(text, {a_.small_inputs.at(SmallInputs(shape_).tokens), w_.text_table,
                     row_of(a_.embedded_prefix, image_tokens, width)});
  }

  void run_prefix(OpList& stage) const {
    const Tokens prefix{0, shape_.prefix()};
    const size_t last = w_.prefix.size() - 1;
    View x = a_.embedded_prefix;
    for (size_t index = 0; index < last; ++index)
      x = gemma_layer(stage, w_.prefix[index], index, x, prefix);
    // Nothing reads the last layer's output, so it gives only its keys and values.
    const Matrix keys_and_values =
        w_.prefix[last].qkv.from_row(w_.sizes.prefix.heads * kGemmaHeadSize);
    project_heads(stage, keys_and_values, w_.prefix[last].attention_norm, last, x, prefix);
  }

  void embed_state_and_noise(OpList& stage) const {
    stage.add(ops::CopyRows::conversion(DType::fp32, dtype_, shape_.action_values()),
              {a_.actions[0], a_.rounded_actions});
    stage.add(ops::CopyRows::conversion(DType::fp32, dtype_, shape_.batch * kActionSize),
              {a_.small_inputs.at(SmallInputs(shape_).state), a_.rounded_state});
    layer(stage, w_.state_proj, a_.rounded_state, shape_.batch)
        .into(a_.embedded_suffix, Rows::within(1, shape_.suffix(), w_.sizes.expert.width));
  }

  void denoise(OpList& stage, int64_t step) const {
    const int64_t width = w_.sizes.expert.width;
    const int64_t actions = shape_.batch * shape_.horizon;
    layer(stage, w_.action_in, a_.rounded_actions, actions)
        .into(a_.action_and_time[step], Rows{2 * width});
    layer(stage, w_.time_mlp_in, a_.action_and_time[step], actions)
        .activated(Activation::silu)
        .into(a_.hidden);
    layer(stage, w_.time_mlp_out, a_.hidden, actions)
        .into(row_of(a_.embedded_suffix, 1, width),
              Rows::within(shape_.horizon, shape_.suffix(), width));

    // The state token comes along in every step: one more row is free, and a pass of its own is
    // not.
    View x = a_.embedded_suffix;
    stage.add_chain([&] {
      for (size_t index = 0; index < w_.expert.size(); ++index)
        x = gemma_layer(stage, w_.expert[index], index, x, {shape_.prefix(), shape_.suffix()});
    });
    layer(stage, w_.action_out, x, shape_.batch * shape_.suffix())
        .after_norm(w_.expert_norm)
        .into(a_.velocities[step]);

    const ops::EulerStep euler{dtype_, actions, kActionSize,
                               Rows::within(shape_.horizon, shape_.suffix(), kActionSize),
                               -1 / static_cast<float>(shape_.steps)};
    stage.add(euler, {a_.actions[step], row_of(a_.velocities[step], 1, kActionSize),
                      a_.actions[step + 1], a_.rounded_actions});
  }

 private:
  LayerCall layer(OpList& stage, const Matrix& matrix, View x, int64_t rows) const {
    return {stage, a_.scratch, matrix, x, rows};
  }

  View row_of(View matrix, int64_t row, int64_t cols) const {
    return matrix.at(row * cols * size_of(dtype_));
  }

  LayerCall normed_layer(OpList& stage, const Matrix& matrix, const LayerNormWeights& norm,
                         int64_t rows) const {
    return layer(stage, matrix, a_.x, rows).after_layer_norm(norm.weight, norm.bias);
  }

  void vision_layer(OpList& stage, const VisionLayer& weights, int64_t images) const {
    const Tower& tower = w_.sizes.vision;
    const int64_t rows = images * kImageTokens;
    normed_layer(stage, weights.qkv, weights.attention_norm, rows)
        .with_keys_and_values(a_.k, a_.v, tower.width)
        .into(a_.q);
    stage.add(ops::Attention{dtype_, images, kImageTokens, kImageTokens, tower.heads, tower.heads,
                             kVisionHeadSize},
              {a_.q, a_.k, a_.v, a_.mixed, {}});
    layer(stage, weights.out, a_.mixed, rows).plus(a_.x).into(a_.x);

    normed_layer(stage, weights.fc1, weights.mlp_norm, rows)
        .activated(Activation::gelu)
        .into(a_.hidden);
    layer(stage, weights.fc2, a_.hidden, rows).plus(a_.x).into(a_.x);
  }

  /// Leaves the queries in `q`, and the keys and values at their positions in the layer's cache.
  void project_heads(OpList& stage, const Matrix& qkv, View norm, size_t index, View x,
                     Tokens tokens) const {
    layer(stage, qkv, x, shape_.batch * tokens.count)
        .after_norm(norm)
        .rotated(a_.rotation.at(tokens.first * kGemmaHeadSize * size_of(DType::fp32)), tokens.count,
                 kGemmaHeadSize)
        .with_keys_and_values(row_of(a_.keys[index], tokens.first, kGemmaHeadSize),
                              row_of(a_.values[index], tokens.first, kGemmaHeadSize),
                              kGemmaHeadSize,
                              Rows::within(tokens.count, shape_.sequence(), kGemmaHeadSize))
        .into(a_.q);
  }

  View gemma_layer(OpList& stage, const GemmaLayer& weights, size_t index, View x,
                   Tokens tokens) const {
    const int64_t rows = shape_.batch * tokens.count;
    const int64_t keys = tokens.first + tokens.count;
    // The prefix sees itself, the state sees the prefix and itself, and the actions see everything.
    const bool is_suffix = tokens.first > 0;
    const ops::Attention attention{.dtype = dtype_,
                                   .batch = shape_.batch,
                                   .queries = tokens.count,
                                   .keys = keys,
                                   .heads = w_.sizes.prefix.heads,
                                   .head_size = kGemmaHeadSize,
                                   .mask = is_suffix ? ops::Mask::two_blocks : ops::Mask::none,
                                   .prefix = is_suffix ? tokens.first + 1 : 0,
                                   .spare_keys = shape_.sequence() - keys,
                                   .settled_keys = tokens.first};
    project_heads(stage, weights.qkv, weights.attention_norm, index, x, tokens);
    stage.add(attention, {a_.q, a_.keys[index], a_.values[index], a_.mixed, {}});
    layer(stage, weights.out, a_.mixed, rows).plus(x).into(a_.x);

    layer(stage, weights.gate_up, a_.x, rows).after_norm(weights.mlp_norm).gated().into(a_.hidden);
    layer(stage, weights.down, a_.hidden, rows).plus(a_.x).into(a_.x);
    return a_.x;
  }

  const Weights& w_;
  const Activations& a_;
  CallShape shape_;
  DType dtype_;
};

}  // namespace

Stages build_stages(models::KernelSet& kernels, const Weights& weights,
                    const Activations& activations, const CallShape& shape) {
  const Model model(weights, activations, shape);
  Stages stages{OpList(kernels), OpList(kernels), std::vector(shape.steps, OpList(kernels))};
  model.embed_prefix(stages.vision);
  model.run_prefix(stages.prefix);
  model.embed_state_and_noise(stages.steps.front());
  for (int64_t step = 0; step < shape.steps; ++step) model.denoise(stages.steps[step], step);
  return stages;
}

}  // namespace accelbench::pi0
