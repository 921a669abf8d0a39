#include "backends/cuda/sm90/fused/fusions.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "backends/cuda/sm90/fused/decoder/sizes.hpp"
#include "backends/cuda/sm90/fused/flow_step/sizes.hpp"
#include "backends/cuda/sm90/gemm/config.hpp"

namespace accelbench::sm90 {
namespace {

using graph::Fusion;
using graph::Node;
using graph::Tensor;
using ops::Attention;
using ops::EulerStep;
using ops::LayerNorm;
using ops::Linear;
using ops::RmsNorm;

/// The first rule that does not hold is the reason.
void require(Fusion& fusion, bool holds, const std::string& otherwise) {
  if (!holds && fusion.refusal.empty()) fusion.refusal = otherwise;
}

void require_size(Fusion& fusion, const char* what, int64_t size, int64_t least, int64_t most) {
  require(
      fusion, least <= size && size <= most,
      fmt::format("{} is {}, and must be {}", what, size,
                  least == most ? fmt::format("{}", most) : fmt::format("{} to {}", least, most)));
}

void require_bf16(Fusion& fusion, DType dtype) {
  require(fusion, dtype == DType::bf16, fmt::format("it is {}, and must be bf16", name_of(dtype)));
}

/// Some blocks write their results while others still read the tokens.
void require_apart(Fusion& fusion, const Tensor& x, const Node& last) {
  for (const int slot : {Linear::kY, Linear::kKeys, Linear::kValues})
    require(fusion, !x.overlaps(last.tensors[slot]), "its result lies over its input");
}

template <size_t kCount>
bool are_ops(Nodes nodes, const std::array<ops::Op, kCount>& wanted) {
  return nodes.size() >= kCount &&
         std::ranges::equal(nodes.first(kCount), wanted, [](const Node& node, const ops::Op& op) {
           return node.op() != nullptr && *node.op() == op;
         });
}

/// A fused kernel writes its last op's results, any keys and values, and an Euler step's next
/// state.
void require_rest_unread(Fusion& fusion, const graph::Graph& graph, size_t first) {
  const size_t end = first + fusion.nodes;
  for (const Node& node : graph.nodes_in({first, end - 1})) {
    for (size_t slot = 0; slot < node.tensors.size(); ++slot) {
      const bool is_kept = node.as<Linear>() != nullptr
                               ? slot != Linear::kY
                               : node.as<EulerStep>() != nullptr && slot == EulerStep::kNext;
      if (node.writes(slot) && !is_kept && graph.is_needed_from(end, node.tensors[slot]))
        require(fusion, false,
                fmt::format("the result of its {} is read later", ops::name_of(*node.op())));
    }
  }
}

}  // namespace

namespace normed_linear {
namespace {

Fusion match(Nodes nodes, int multiprocessors) {
  const auto* layer = nodes.front().as<LayerNorm>();
  const auto* rms = nodes.front().as<RmsNorm>();
  const auto* op = nodes.size() >= 2 ? nodes[1].as<Linear>() : nullptr;
  if (op == nullptr || (layer == nullptr && rms == nullptr)) return {};
  const std::vector<Tensor>& of_norm = nodes.front().tensors;
  if (of_norm.back().place != nodes[1].tensors[Linear::kX].place) return {};

  Fusion fusion{fmt::format("norm and linear {}x{}x{}", op->m, op->n, op->k), 2};
  require_bf16(fusion, op->dtype);
  require(fusion,
          layer != nullptr
              ? *layer == LayerNorm{op->dtype, op->m, op->k, layer->epsilon}
              : *rms == RmsNorm{op->dtype, op->m, op->k, ops::Gain::one_plus, false, rms->epsilon},
          "the norm is neither a LayerNorm nor Gemma's, of the same rows");
  require(fusion, !op->gated, "the linear layer is gated");
  require(fusion,
          one_wave_config(*op, layer != nullptr ? Norm::layer : Norm::rms, 1, multiprocessors)
              .has_value(),
          fmt::format("no tiles with its epilogue cover it in one wave of {}", multiprocessors));
  require_apart(fusion, of_norm.front(), nodes[1]);
  return fusion;
}

}  // namespace
}  // namespace normed_linear

namespace flow_step {
namespace {

Fusion match(Nodes nodes) {
  if (nodes.size() < kStages) return {};
  const auto* velocity = nodes[kVelocity].as<Linear>();
  const auto* update = nodes[kUpdate].as<EulerStep>();
  if (velocity == nullptr || update == nullptr || nodes[kNextLayer].as<Linear>() == nullptr)
    return {};

  // The first row is the state's token, which has no action.
  const int64_t m = update->rows;
  const std::array<ops::Op, kStages> wanted{
      Linear{.m = m + 1,
             .n = kActions,
             .k = kHiddenSize,
             .normalise = true,
             .epsilon = velocity->epsilon,
             .bias = true},
      EulerStep{DType::bf16, m, kActions, ops::Rows::within(m, m + 1, kActions), update->step},
      Linear{.m = m,
             .n = kHiddenSize,
             .k = kActions,
             .bias = true,
             .activation = ops::Activation::silu}};
  const auto at = [&](Stage stage, int slot) { return nodes[stage].tensors[slot].place; };
  Fusion fusion{"flow step", kStages};
  require_bf16(fusion, velocity->dtype);
  require_size(fusion, "the hidden size", velocity->k, kHiddenSize, kHiddenSize);
  require(fusion, velocity->m > m, "the actions follow no state token");
  require_size(fusion, "the batch", velocity->m - m, 1, 1);
  require(fusion, velocity->normalise, "the norm's gain is not folded into the velocity's layer");
  require(fusion, are_ops(nodes, wanted), "its ops are not those between two of Pi0's steps");
  require(fusion,
          at(kUpdate, EulerStep::kVelocity) ==
                  at(kVelocity, Linear::kY).at(kActions * size_of(DType::bf16)) &&
              at(kNextLayer, Linear::kX) == at(kUpdate, EulerStep::kRounded),
          "an op does not read the result of the one before");
  require_apart(fusion, nodes[kVelocity].tensors[Linear::kX], nodes[kNextLayer]);
  return fusion;
}

}  // namespace
}  // namespace flow_step

namespace decoder {
namespace {

/// With one sample, it does not matter how the KV cache's rows are grouped.
std::array<ops::Op, kStages> layer_ops(const Attention& attention, float epsilon) {
  const int64_t m = attention.queries;
  const Linear qkv{.m = m,
                   .n = int64_t{kHeads + 2} * kHeadSize,
                   .k = kHiddenSize,
                   .normalise = true,
                   .epsilon = epsilon,
                   .kv_cols = kHeadSize,
                   .positions = m,
                   .head_size = kHeadSize,
                   .kv_rows = ops::Rows::within(m, attention.kv_rows(), kHeadSize)};
  return {qkv, attention,
          Linear{.m = m, .n = kHiddenSize, .k = int64_t{kHeads} * kHeadSize, .residual_rows = m},
          Linear{.m = m,
                 .n = int64_t{2} * kIntermediateSize,
                 .k = kHiddenSize,
                 .normalise = true,
                 .epsilon = epsilon,
                 .activation = ops::Activation::gelu,
                 .gated = true},
          Linear{.m = m, .n = kHiddenSize, .k = kIntermediateSize, .residual_rows = m}};
}

bool is_wired(Nodes layer, const Attention& attention, View rope, View x) {
  const auto at = [&](Stage stage, int slot) { return layer[stage].tensors[slot].place; };
  const int64_t new_rows = attention.key_offset(0, prefix_of(attention), 0) * size_of(DType::bf16);
  return at(kQkv, Linear::kX) == x && at(kOut, Linear::kResidual) == x &&
         at(kQkv, Linear::kRopeTable) == rope &&
         at(kQkv, Linear::kY) == at(kAttention, Attention::kQ) &&
         at(kQkv, Linear::kKeys) == at(kAttention, Attention::kK).at(new_rows) &&
         at(kQkv, Linear::kValues) == at(kAttention, Attention::kV).at(new_rows) &&
         at(kOut, Linear::kX) == at(kAttention, Attention::kO) &&
         at(kGateUp, Linear::kX) == at(kOut, Linear::kY) &&
         at(kDown, Linear::kResidual) == at(kOut, Linear::kY) &&
         at(kDown, Linear::kX) == at(kGateUp, Linear::kY);
}

void require_fit(Fusion& fusion, const Attention& op) {
  require_bf16(fusion, op.dtype);
  require_size(fusion, "the batch", op.batch, 1, 1);
  require_size(fusion, "the number of heads", op.heads, kHeads, kHeads);
  require_size(fusion, "the number of KV heads", op.kv_heads, 1, 1);
  require_size(fusion, "the head size", op.head_size, kHeadSize, kHeadSize);
  require_size(fusion, "the number of tokens", op.queries, 1, kMostTokens);
  const int64_t prefix_parts = kMostParts - ceil_div<int64_t>(op.queries, kTokenTile);
  require_size(fusion, "the prefix", op.keys - op.queries, kPrefixTile, prefix_parts * kPrefixTile);
  require(fusion, op.visible_keys(0) >= op.keys - op.queries && !op.for_backward,
          "its attention masks the prefix, or serves a backward pass");
}

/// It takes as many layers as follow each other.
Fusion match(Nodes nodes, int multiprocessors) {
  if (nodes.size() < kStages) return {};
  const auto* qkv = nodes[kQkv].as<Linear>();
  const auto* attention = nodes[kAttention].as<Attention>();
  if (qkv == nullptr || attention == nullptr || attention->keys == attention->queries) return {};

  Fusion fusion{"decoder layers"};
  require(fusion, multiprocessors >= kBlocks,
          fmt::format("there are {} multiprocessors, and it needs {}", multiprocessors, kBlocks));
  require_size(fusion, "the hidden size", qkv->k, kHiddenSize, kHiddenSize);
  require_fit(fusion, *attention);
  if (!fusion.refusal.empty()) return fusion;

  const auto wanted = layer_ops(*attention, qkv->epsilon);
  const View rope = nodes[kQkv].tensors[Linear::kRopeTable].place;
  View x = nodes[kQkv].tensors[Linear::kX].place;
  for (; are_ops(nodes, wanted) && is_wired(nodes, *attention, rope, x);
       nodes = nodes.subspan(kStages)) {
    x = nodes[kDown].tensors[Linear::kY].place;
    fusion.nodes += kStages;
  }
  require(fusion, fusion.nodes > 0, "its ops are not those of a layer of Gemma 300M");
  if (fusion.nodes > 0) fusion.name = fmt::format("{} decoder layers", fusion.nodes / kStages);
  return fusion;
}

}  // namespace
}  // namespace decoder

Match match_fusion(const graph::Graph& graph, graph::Range nodes, const gpu::Card& card) {
  const Nodes rest = graph.nodes_in(nodes);
  for (Match match :
       {Match{Pattern::normed_linear, normed_linear::match(rest, card.multiprocessors)},
        Match{Pattern::flow_step, flow_step::match(rest)},
        Match{Pattern::decoder, decoder::match(rest, card.multiprocessors)}}) {
    if (match.fusion.name.empty()) continue;
    if (match.fusion.refusal.empty()) require_rest_unread(match.fusion, graph, nodes.first);
    return match;
  }
  return {};
}

}  // namespace accelbench::sm90
