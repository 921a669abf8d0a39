// The layers of one token's decode step, as one kernel.

#include <cmath>

#include "conformance/fusions.hpp"

namespace accelbench::conformance {
namespace {

struct TokenModel {
  DType dtype;
  int64_t hidden;
  int64_t mlp;
  int64_t heads;
  int64_t kv_heads;
  int64_t head_size;
  int32_t length;
  /// Of the second layer.
  int64_t window = 0;
  bool bias = false;
};

View add_projection(FusedCalls& fused, const std::string& name, DType dtype, ops::Linear op, View x,
                    View residual = {}) {
  using ops::Linear;
  op.dtype = dtype;
  op.m = 1;
  op.weight_only = dtype == DType::fp8;
  op.residual_rows = residual.buffer != nullptr ? 1 : 0;
  const float small = 2 / std::sqrt(static_cast<float>(op.k));
  const View y = fused.filled(name + ".y", op.y_cols(), 1);
  Arguments& arguments = fused.add_linear(
      op, x, fused.filled(name, op.n * op.k, op.weight_only ? 64 : small, dtype), y);
  if (op.weight_only)
    arguments[Linear::kWScale] = fused.filled(name + ".scale", op.n, small / 48, DType::fp32);
  if (op.bias) arguments[Linear::kBias] = fused.filled(name + ".bias", op.n, 1);
  arguments[Linear::kResidual] = residual;
  fused.expect(y, op.y_cols());
  return y;
}

void add_token_layers(FusedCalls& fused, const TokenModel& model) {
  const int64_t pages = model.length / ops::PagedKv::kPageTokens + 2;
  const ops::PagedKv cache{DType::bf16, 1, pages, pages, model.kv_heads, model.head_size};
  std::vector<int32_t> backwards(pages);
  for (int64_t i = 0; i < pages; ++i) backwards[i] = static_cast<int32_t>(pages - 1 - i);
  const View table = fused.integers(backwards);
  const View lengths = fused.integers({model.length});
  const View rope = fused.filled("rope", cache.capacity() * model.head_size, 1, DType::fp32);
  const int64_t attended = model.heads * model.head_size;
  View x = fused.input(model.hidden, 0.0F);
  for (int layer = 0; layer < 2; ++layer) {
    const std::string name = std::to_string(layer);
    const ops::PagedAttention attention{cache, model.heads, layer * model.window};
    const View merged = add_projection(
        fused, name + "qkv", model.dtype,
        {.n = attention.merged_cols(), .k = model.hidden, .normalise = true, .bias = model.bias},
        x);
    const View q = fused.filled("q", attended, 1);
    const View o = fused.filled("o", attended, 1);
    const int64_t pool = cache.pool("").elements;
    fused.add(attention, {merged, rope, lengths, table, fused.filled(name + "keys", pool, 3),
                          fused.filled(name + "values", pool, 3), q, o});
    fused.expect(q, attended);
    fused.expect(o, attended);
    x = add_projection(fused, name + "out", model.dtype, {.n = model.hidden, .k = attended}, o, x);
    const View gated = add_projection(fused, name + "gate_up", model.dtype,
                                      {.n = 2 * model.mlp,
                                       .k = model.hidden,
                                       .normalise = true,
                                       .activation = ops::Activation::silu,
                                       .gated = true},
                                      x);
    x = add_projection(fused, name + "down", model.dtype, {.n = model.hidden, .k = model.mlp},
                       gated, x);
  }
}

NamedFusion token(const char* name, const TokenModel& model) {
  return {name, [=](FusedCalls& fused) { add_token_layers(fused, model); }, 12, true};
}

// The first two give a block more tiles than its epilogue takes at once. The small ones leave most
// blocks idle, and end K within a step.
INSTANTIATE_TEST_SUITE_P(
    Token, Fusion,
    testing::Values(token("bf16", {DType::bf16, 1024, 5632, 8, 2, 128, 1000}),
                    token("fp8", {DType::fp8, 1152, 5632, 16, 8, 64, 2300, 700}),
                    token("first_position", {DType::fp8, 128, 384, 16, 1, 128, 1}),
                    token("small", {DType::bf16, 576, 192, 8, 4, 24, 97, 20, true})),
    [](const auto& each) { return each.param.name; });

}  // namespace
}  // namespace accelbench::conformance
