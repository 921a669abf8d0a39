#include "conformance/chains.hpp"

namespace accelbench::conformance {
namespace {

using ops::Linear;

/// The rows' mean is far from zero, so that a LayerNorm must take it out.
void add_norm_and_linear(ChainCalls& chain, const Linear& op) {
  const View x = chain.input(op.m * op.k, 0.5F);
  const View gain = chain.filled("gain", op.k, 1);
  const View normed = chain.filled("normed", op.m * op.k, 1);
  if (op.positions > 0) {
    chain.add(ops::RmsNorm{op.dtype, op.m, op.k, ops::Gain::one_plus}, {x, {}, gain, {}, normed});
  } else {
    chain.add(ops::LayerNorm{op.dtype, op.m, op.k},
              {x, gain, chain.filled("shift", op.k, 1), normed});
  }
  Arguments arguments;
  for (const ops::Operand& operand : op.operands()) {
    arguments.push_back(operand.elements == 0 ? View{}
                                              : chain.filled(operand.name, operand.elements,
                                                             operand.scale, operand.dtype));
    if (operand.role != ops::Role::input && operand.elements > 0)
      chain.expect(arguments.back(), operand.elements);
  }
  arguments[Linear::kX] = normed;
  chain.add(op, arguments);
}

NamedChain normed(const char* name, const Linear& op) {
  return {name, [=](ChainCalls& chain) { add_norm_and_linear(chain, op); }, 4};
}

Linear heads(int64_t m, int64_t n, int64_t k) {
  return {.m = m, .n = n, .k = k, .kv_cols = 256, .positions = m / 2, .head_size = 256};
}

// Between them they take every width of tile.
INSTANTIATE_TEST_SUITE_P(
    Normed, Chain,
    testing::Values(
        normed("split", {.m = 768, .n = 3456, .k = 576, .bias = true, .kv_cols = 1152}),
        normed("activated",
               {.m = 768, .n = 4304, .k = 448, .bias = true, .activation = ops::Activation::gelu}),
        normed("shallow", {.m = 500, .n = 4304, .k = 128}),
        normed("uneven", {.m = 401, .n = 3456, .k = 192, .bias = true}),
        normed("deep", {.m = 130, .n = 200, .k = 2048, .bias = true}),
        normed("rotated", heads(816, 2560, 512)), normed("rotated_longer", heads(968, 2560, 128)),
        normed("rotated_shorter", heads(560, 2560, 192)),
        normed("keys_only", heads(816, 512, 2048))),
    [](const auto& each) { return each.param.name; });

}  // namespace
}  // namespace accelbench::conformance
