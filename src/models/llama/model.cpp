#include "models/llama/model.hpp"

#include <cmath>

namespace accelbench::llama {
namespace {

using models::Block;
using models::Initial;
using models::Input;
using models::Tensor;
using Distribution = Initial::Distribution;

/// torchtitan's: the matrices that write to the residual stream start smaller with depth.
Block::Design design_of(const Config& config, int64_t layer) {
  constexpr float kDeviation = 0.02F;
  const Distribution distribution = config.embeds ? Distribution::normal : Distribution::fan_in;
  return {
      .hidden_size = config.hidden_size,
      .heads = config.heads,
      .intermediate_size = config.intermediate_size,
      .kv_heads = config.kv_heads,
      .head_size = config.head_size,
      .mask = ops::Mask::causal,
      .window = config.window_of(layer),
      .epsilon = config.epsilon,
      .activation = config.activation,
      .attention_bias = config.attention_bias,
      .biases_output = config.family != Config::Family::qwen2,
      .mlp_bias = config.mlp_bias,
      .qk_norm = config.family == Config::Family::qwen3,
      .initial = {distribution, kDeviation},
      .output_initial = {distribution, kDeviation / std::sqrt(2 * static_cast<float>(layer + 1))}};
}

}  // namespace

std::shared_ptr<const models::Checkpoint> open_checkpoint(const std::string& folder,
                                                          const Config& config,
                                                          const std::string& text) {
  auto checkpoint = std::make_shared<models::Checkpoint>(folder, nullptr, text);
  if (config.tied) checkpoint->tie("model.embed_tokens.weight", "lm_head.weight");
  return checkpoint;
}

Model::Model(const Config& config, int64_t sequence, int64_t parts)
    : config_(config), sequence_(sequence) {
  layout_ = models::ParameterLayout(parts);
  const Initial of_head{config.embeds ? Distribution::truncated_normal : Distribution::fan_in,
                        1 / std::sqrt(static_cast<float>(config.hidden_size))};
  const auto table = [&](const char* name, Initial initial) {
    return layout_.add(
        layout_.add_unit(),
        {{name, {config.vocabulary, config.hidden_size}, initial, models::Split::rows}});
  };
  if (config.embeds)
    table_ = table("model.embed_tokens.weight",
                   config.tied ? of_head : Initial{Distribution::normal, 1});
  for (int64_t layer = 0; layer < config.layers; ++layer)
    blocks_.emplace_back(layout_, "model.layers." + std::to_string(layer) + ".",
                         design_of(config, layer));
  norm_ = models::Norm::declare(layout_, "model.norm", config.hidden_size, models::Norm::Kind::rms,
                                config.epsilon);
  head_.matrix = config.tied ? table_ : table("lm_head.weight", of_head);
  layout_.set_fp8_use(head_.matrix, {models::Fp8Use::When::as_head});
}

std::vector<Input> Model::inputs() const {
  const Input ids{Input::Kind::ids, sequence_, 1};
  return {config_.embeds ? ids : Input{Input::Kind::values, sequence_, config_.hidden_size}, ids};
}

double Model::flops() const {
  const int64_t multiplied =
      layout_.parameters() - (config_.tied ? 0 : table_.elements() * layout_.parts());
  int64_t attended = 0;
  for (int64_t layer = 0; layer < config_.layers; ++layer) {
    const int64_t window = config_.window_of(layer);
    attended +=
        config_.heads * config_.head_size * (window > 0 ? std::min(window, sequence_) : sequence_);
  }
  return static_cast<double>(6 * multiplied + 12 * attended) * static_cast<double>(sequence_);
}

/// The head, the loss and their gradients, a chunk of tokens at a time so that all the logits never
/// exist together. Returns this part of the vocabulary's term of the gradient of `x`.
Tensor Model::classify(models::Layers& layers, const models::Batch& batch, const Tensor& x,
                       const Tensor& losses) const {
  // About a gigabyte of bf16 logits: smaller chunks make slower GEMMs.
  constexpr int64_t kLogitsInChunk = int64_t{1} << 29;
  constexpr int64_t kRowMultiple = 128;
  const int64_t chunks = ceil_div(x.rows * head_.matrix.rows, kLogitsInChunk);
  const int64_t rows_in_chunk = round_up(ceil_div(x.rows, chunks), kRowMultiple);
  const auto weight = static_cast<float>(batch.share / static_cast<double>(sequence_));

  const Tensor d_x = layers.graph().like(x);
  for (int64_t first = 0; first < x.rows; first += rows_in_chunk) {
    const int64_t rows = std::min(rows_in_chunk, x.rows - first);
    const auto chunk = [&](const Tensor& whole) { return whole.rows_from(first, rows); };
    const Tensor logits = layers.linear(head_, chunk(x));
    layers.cross_entropy(logits, chunk(batch.inputs[kLabels]), weight, chunk(losses));
    layers.linear_backward(head_, chunk(x), logits, chunk(d_x));
  }
  return d_x;
}

Tensor Model::differentiate(models::Layers& layers, const models::Batch& batch) const {
  const Tensor& source = batch.inputs[kSource];
  Tensor x = config_.embeds ? layers.embed(table_, source) : source;
  std::vector<Block::Pass> passes;
  for (const Block& block : blocks_)
    x = passes.emplace_back(block.forward(layers, x, {batch.samples, batch.rope})).y;

  const Tensor losses = layers.graph().tensor(DType::fp32, source.rows, 1);
  const Tensor d_normed =
      layers.add_parts(classify(layers, batch, layers.gather(layers.norm(norm_, x)), losses));
  if (!config_.tied) layers.finish(head_.matrix);

  Tensor d_x = layers.norm_backward(norm_, x, d_normed);
  for (size_t layer = blocks_.size(); layer-- > 0;)
    d_x = blocks_[layer].backward(layers, passes[layer], batch.recompute, d_x).x;
  if (config_.embeds) {
    layers.embed_backward(table_, source, 1, d_x);
    layers.finish(table_);
  }
  return losses;
}

}  // namespace accelbench::llama
