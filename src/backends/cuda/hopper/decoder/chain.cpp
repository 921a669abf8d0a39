#include "backends/cuda/hopper/decoder/chain.hpp"

#include <numbers>

#include "backends/cuda/hopper/decoder/problem.hpp"
#include "backends/cuda/hopper/tensor_map.hpp"
#include "backends/gpu/runtime/memory.hpp"
#include "backends/gpu/runtime/stream.hpp"

namespace accelbench::hopper::decoder {
namespace {

using ops::Attention;
using ops::Linear;
using LayerCalls = std::span<const OpCall, kStages>;

std::byte* operand(const OpCall& call, int slot) { return gpu::address(call.arguments.at(slot)); }

int prefix_of(const Attention& op) { return static_cast<int>(op.keys - op.queries); }
int prefix_parts_of(const Attention& op) { return ceil_div(prefix_of(op), kPrefixTile); }
int parts_of(const Attention& op) {
  return prefix_parts_of(op) + ceil_div(static_cast<int>(op.queries), kTokenTile);
}

bool fits(const Attention& op) {
  return op.dtype == DType::bf16 && op.batch == 1 && op.heads == kHeads && op.kv_heads == 1 &&
         op.head_size == kHeadSize && !op.for_backward && op.queries <= kMostTokens &&
         op.keys <= int64_t{kMostParts} * kPrefixTile && prefix_of(op) >= kPrefixTile &&
         op.visible_keys(0) >= prefix_of(op) && parts_of(op) <= kMostParts;
}

/// With one sample, it does not matter how the cache's rows are grouped.
bool is_layer(LayerCalls calls, const Attention& attention, float epsilon) {
  const int64_t m = attention.queries;
  const Linear qkv{
      .m = m,
      .n = int64_t{kHeads + 2} * kHeadSize,
      .k = kWidth,
      .normalise = true,
      .epsilon = epsilon,
      .kv_cols = kHeadSize,
      .positions = m,
      .head_size = kHeadSize,
      .kv_rows = ops::Rows::within(m, attention.keys + attention.spare_keys, kHeadSize)};
  const std::array<ops::Op, kStages> wanted{
      qkv, attention,
      Linear{.m = m, .n = kWidth, .k = int64_t{kHeads} * kHeadSize, .residual_rows = m},
      Linear{.m = m,
             .n = int64_t{2} * kMlp,
             .k = kWidth,
             .normalise = true,
             .epsilon = epsilon,
             .activation = ops::Activation::gelu,
             .gated = true},
      Linear{.m = m, .n = kWidth, .k = kMlp, .residual_rows = m}};
  return std::ranges::equal(calls, wanted, {}, &OpCall::op);
}

bool is_wired(LayerCalls calls, const Attention& attention, const Problem& all,
              const std::byte* x) {
  const auto at = [&](Stage stage, int slot) { return operand(calls[stage], slot); };
  const int64_t new_rows = attention.key_offset(0, prefix_of(attention), 0) * size_of(DType::bf16);
  return at(kQkv, Linear::kX) == x && at(kOut, Linear::kResidual) == x &&
         at(kQkv, Linear::kRotation) == reinterpret_cast<const std::byte*>(all.rotation) &&
         at(kQkv, Linear::kY) == at(kAttention, Attention::kQ) &&
         at(kQkv, Linear::kKeys) == at(kAttention, Attention::kK) + new_rows &&
         at(kQkv, Linear::kValues) == at(kAttention, Attention::kV) + new_rows &&
         at(kOut, Linear::kX) == at(kAttention, Attention::kO) &&
         at(kGateUp, Linear::kX) == at(kOut, Linear::kY) &&
         at(kDown, Linear::kResidual) == at(kOut, Linear::kY) &&
         at(kDown, Linear::kX) == at(kGateUp, Linear::kY);
}

/// A piece's second run starts `run_distance` rows after its first.
CUtensorMap map_pieces(Matrix matrix, std::byte* data, int64_t rows, int64_t cols,
                       int64_t run_distance = 1) {
  constexpr int kPanelColumns = 64;
  const PieceShape piece = piece_shape(matrix);
  return map_tensor(data, DType::bf16,
                    {{kPanelColumns, 1, kPanelColumns},
                     {rows - (piece.runs - 1) * run_distance, cols, piece.rows},
                     {piece.runs, run_distance * cols, piece.runs},
                     {cols / kPanelColumns, kPanelColumns, piece.panels}});
}

Layer layer_of(LayerCalls calls, int prefix) {
  const auto weights = [&](Matrix matrix, Stage stage, int64_t run_distance = 1) {
    const auto& op = std::get<Linear>(calls[stage].op);
    return map_pieces(matrix, operand(calls[stage], Linear::kW), op.n, op.k, run_distance);
  };
  const auto cache = [&](Matrix matrix, int slot) {
    return map_pieces(matrix, operand(calls[kAttention], slot), prefix, kHeadSize);
  };
  return {.maps = {weights(kQkvWeights, kQkv, kHeadSize / 2), cache(kKeys, Attention::kK),
                   cache(kValues, Attention::kV), weights(kOutWeights, kOut),
                   weights(kGateUpWeights, kGateUp, kMlp), weights(kDownWeights, kDown)},
          .keys = operand(calls[kQkv], Linear::kKeys),
          .values = operand(calls[kQkv], Linear::kValues)};
}

Problem problem_of(const std::vector<OpCall>& calls) {
  const auto& attention = std::get<Attention>(calls[kAttention].op);
  const int last_token = static_cast<int>(attention.queries) - 1;
  return {.attention = attention,
          .tokens = last_token + 1,
          .prefix = prefix_of(attention),
          .prefix_parts = prefix_parts_of(attention),
          .parts = parts_of(attention),
          .last_slot = last_token / 16 * 32 + std::min(last_token % 16, 7) * 4 + 3,
          .epsilon = std::get<Linear>(calls[kQkv].op).epsilon,
          .scale = static_cast<float>(attention.score_scale() * std::numbers::log2e),
          .activation = ops::SigmoidForm::of(ops::Activation::gelu),
          .layer_count = static_cast<int>(calls.size() / kStages),
          .rotation = reinterpret_cast<const float2*>(operand(calls[kQkv], Linear::kRotation)),
          .x = operand(calls[kQkv], Linear::kX),
          .y = operand(calls.back(), Linear::kY)};
}

class DecoderKernel final : public Kernel {
 public:
  DecoderKernel(const Problem& problem, const std::vector<Layer>& layers, const gpu::Card& card)
      : problem_(problem),
        layers_(card.index, std::ssize(layers) * int64_t{sizeof(Layer)}),
        mail_(card.index, sizeof(Mailboxes)) {
    gpu::GpuStream stream(card);
    stream.fill({&mail_}, 0xFF, sizeof(Mailboxes));
    stream.write({&layers_}, layers.data(), std::ssize(layers) * int64_t{sizeof(Layer)});
    problem_.layers = reinterpret_cast<const Layer*>(layers_.data());
    problem_.mail = reinterpret_cast<Mailboxes*>(mail_.data());
  }

  void launch(Stream& stream, const Arguments& /*arguments*/) override {
    enqueue(problem_, gpu::queue_of(stream));
  }

  Fields implementation() const override {
    return {{"kernel", "native, Hopper (resident decoder layers)"}};
  }

 private:
  Problem problem_;
  gpu::GpuBuffer layers_;
  gpu::GpuBuffer mail_;
};

}  // namespace

std::unique_ptr<Kernel> plan_chain(const std::vector<OpCall>& calls, const gpu::Card& card) {
  if (card.capability != 90 || card.portable_only || card.multiprocessors < kBlocks ||
      calls.empty() || calls.size() % kStages != 0)
    return nullptr;
  const auto* attention = std::get_if<Attention>(&calls[kAttention].op);
  if (attention == nullptr || !fits(*attention) || !std::holds_alternative<Linear>(calls[kQkv].op))
    return nullptr;
  const Problem problem = problem_of(calls);
  std::vector<Layer> layers;
  const std::byte* x = problem.x;
  for (size_t first = 0; first < calls.size(); first += kStages) {
    const LayerCalls layer(&calls[first], kStages);
    if (!is_layer(layer, *attention, problem.epsilon) || !is_wired(layer, *attention, problem, x))
      return nullptr;
    layers.push_back(layer_of(layer, problem.prefix));
    x = operand(layer[kDown], Linear::kY);
  }
  return std::make_unique<DecoderKernel>(problem, layers, card);
}

}  // namespace accelbench::hopper::decoder
