#include <fmt/core.h>

#include <cmath>

#include "conformance/fusions.hpp"
#include "core/synthetic.hpp"

namespace accelbench::conformance {
namespace {

using ops::Linear;

constexpr int64_t kHiddenSize = 1024;
constexpr int64_t kHeadSize = 256;
constexpr int64_t kHeads = 8;
constexpr int64_t kIntermediateSize = 4096;
/// Odd, so that one launch leaves the next in another state.
constexpr int kLayers = 3;

struct DecoderShape {
  int64_t prefix;
  int64_t tokens;
  int64_t batch = 1;
  /// As Pi0.5's layers are.
  bool adaptive = false;
};

/// Every pair has one length, so that all columns err alike and one tolerance suits them.
std::vector<float> rope_table(int64_t tokens) {
  constexpr float kLength = 0.8F;
  const Synthetic angles = Synthetic::named("rope", 0, 4);
  std::vector<float> table;
  for (int64_t i = 0; i < tokens * kHeadSize / 2; ++i) {
    table.push_back(kLength * std::cos(angles.value(i)));
    table.push_back(kLength * std::sin(angles.value(i)));
  }
  return table;
}

class Layers {
 public:
  Layers(FusedCalls& fused, const DecoderShape& shape)
      : fused_(fused),
        shape_(shape),
        m_(shape.batch * shape.tokens),
        weights_(fused.filled("weights", 3 * kIntermediateSize * kHiddenSize, 1.0F / 16)),
        rope_(fused.holding(rope_table(shape.tokens), DType::fp32)),
        y_(fused.filled("y", m_ * kHiddenSize, 1)) {}

  void add_all() {
    const View x = fused_.input(m_ * kHiddenSize, 0);
    for (int layer = 0; layer < kLayers; ++layer) add_layer(layer, layer == 0 ? x : y_);
    fused_.expect(y_, m_ * kHiddenSize);
  }

 private:
  /// Each has other values.
  View vector(int64_t count, float scale) {
    return fused_.filled("vector" + std::to_string(fused_.calls().size()), count, scale);
  }

  /// Each matrix starts elsewhere in one run of weights.
  Arguments& add_linear(Linear op, View x, View y) {
    op.m = m_;
    return fused_.add_linear(op, x, weights_.at(std::ssize(fused_.calls()) * 1280), y);
  }

  Arguments& add_normed(Linear op, View x, View y) {
    op.k = kHiddenSize;
    op.normalise = !shape_.adaptive;
    op.bias = shape_.adaptive;
    if (!shape_.adaptive) return add_linear(op, x, y);
    const View normed = fused_.filled("normed", m_ * kHiddenSize, 1);
    fused_.add(ops::RmsNorm{DType::bf16, m_, kHiddenSize, ops::Gain::one_plus},
               {x, {}, vector(kHiddenSize, 0.5F), {}, normed});
    Arguments& arguments = add_linear(op, normed, y);
    arguments[Linear::kBias] = vector(op.n, 1);
    return arguments;
  }

  void add_to_residual(int64_t k, View x, View residual) {
    if (!shape_.adaptive) {
      add_linear({.n = kHiddenSize, .k = k, .residual_rows = m_}, x, y_)[Linear::kResidual] =
          residual;
      return;
    }
    const View branch = fused_.filled("branch", m_ * kHiddenSize, 1);
    add_linear({.n = kHiddenSize, .k = k}, x, branch);
    fused_.add(ops::Modulate{.rows = m_, .cols = kHiddenSize, .adds = true},
               {branch, vector(kHiddenSize, 1), {}, residual, y_});
  }

  void add_layer(int layer, View x) {
    const auto [prefix, tokens, batch, adaptive] = shape_;
    const int64_t all = prefix + tokens;
    const View q = fused_.filled("q", m_ * kHeads * kHeadSize, 1);
    const View attended = fused_.filled("attended", m_ * kHeads * kHeadSize, 1);
    const View hidden = fused_.filled("hidden", m_ * kIntermediateSize, 1);
    // Large enough that attention counts for as much as the rest of the layer.
    const View keys = fused_.filled("keys" + std::to_string(layer), batch * all * kHeadSize, 2);
    const View values = fused_.filled("values" + std::to_string(layer), batch * all * kHeadSize, 8);

    Arguments& qkv = add_normed({.n = (kHeads + 2) * kHeadSize,
                                 .kv_cols = kHeadSize,
                                 .positions = tokens,
                                 .head_size = kHeadSize,
                                 .kv_rows = ops::Rows::within(tokens, all, kHeadSize)},
                                x, q);
    qkv[Linear::kRopeTable] = rope_;
    qkv[Linear::kKeys] = keys.at(2 * prefix * kHeadSize);
    qkv[Linear::kValues] = values.at(2 * prefix * kHeadSize);
    for (int64_t sample = 0; sample < batch; ++sample) {
      for (const int slot : {Linear::kKeys, Linear::kValues})
        fused_.expect(qkv[slot].at(2 * sample * all * kHeadSize), tokens * kHeadSize);
    }
    fused_.add(ops::Attention{.batch = batch,
                              .queries = tokens,
                              .keys = all,
                              .heads = kHeads,
                              .head_size = kHeadSize,
                              .mask = adaptive ? ops::Mask::none : ops::Mask::two_blocks,
                              .prefix = adaptive ? 0 : prefix + 1},
               {q, keys, values, attended, {}});
    add_to_residual(kHeads * kHeadSize, attended, x);
    add_normed({.n = 2 * kIntermediateSize, .activation = ops::Activation::gelu, .gated = true}, y_,
               hidden);
    add_to_residual(kIntermediateSize, hidden, y_);
  }

  FusedCalls& fused_;
  DecoderShape shape_;
  int64_t m_;
  View weights_;
  View rope_;
  View y_;
};

NamedFusion layers(const DecoderShape& shape) {
  return {fmt::format("{}x{}_after_{}{}", shape.batch, shape.tokens, shape.prefix,
                      shape.adaptive ? "_adaptive" : ""),
          [=](FusedCalls& fused) { Layers(fused, shape).add_all(); }, 3 * kLayers};
}

// Between them they take every design of the kernel, with full tiles and with nearly empty ones.
INSTANTIATE_TEST_SUITE_P(Decoder, Fusion,
                         testing::Values(layers({816, 51}), layers({100, 64}), layers({960, 11}),
                                         layers({96, 33}), layers({256, 1}), layers({1344, 51}),
                                         layers({816, 65}), layers({1152, 128}),
                                         layers({816, 51, 2}), layers({968, 7, 2}),
                                         layers({968, 50, 1, true}), layers({300, 100, 1, true}),
                                         layers({968, 64, 2, true}), layers({968, 80, 1, true})),
                         [](const auto& each) { return each.param.name; });

}  // namespace
}  // namespace accelbench::conformance
