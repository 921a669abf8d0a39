#include <algorithm>
#include <mutex>
#include <numbers>

#include "backends/cuda/sm90/fused/decoder/layer_nodes.hpp"
#include "backends/cuda/sm90/fused/decoder/problem.hpp"
#include "backends/cuda/sm90/fused/fusions.hpp"
#include "backends/cuda/sm90/ptx/tensor_map.hpp"
#include "backends/gpu/runtime/memory.hpp"
#include "backends/gpu/runtime/stream.hpp"

namespace accelbench::sm90::decoder {
namespace {

using ops::Attention;
using ops::Linear;

std::byte* operand(const graph::Node& node, int slot) {
  return gpu::address(node.tensors[slot].place);
}

Layer layer_of(const LayerNodes& nodes, const Problem& p) {
  const auto weights = [&](Matrix matrix, Stage stage) {
    const auto& op = *nodes[stage].as<Linear>();
    const Share share = share_of(matrix, p.part_keys);
    return map_tensor(
        operand(nodes[stage], Linear::kW), DType::bf16,
        {{kPanelColumns, 1, kPanelColumns},
         {kGroupRows, op.k, kGroupRows},
         {op.k / kPanelColumns, kPanelColumns, share.panels},
         {op.n / kGroupRows, kGroupRows * op.k, share.rows / share.pieces / kGroupRows}});
  };
  const auto cache = [&](Matrix matrix, int slot) {
    const Share share = share_of(matrix, p.part_keys);
    const int64_t rows = (p.attention.batch - 1) * p.attention.kv_rows() + p.prefix;
    return map_tensor(operand(nodes[kAttention], slot), DType::bf16,
                      {{kPanelColumns, 1, kPanelColumns},
                       {rows, kHeadSize, share.rows},
                       {share.panels, kPanelColumns, share.panels / share.pieces},
                       {1, rows * kHeadSize, 1}});
  };
  const auto adaptation = [&](Stage first, Stage last) -> Adaptation {
    if (!nodes.is_adaptive()) return {};
    return {operand(nodes.norm_before(first), ops::RmsNorm::kWeight),
            operand(nodes[first], Linear::kBias),
            operand(nodes.sum_after(last), ops::Modulate::kScale)};
  };
  return {.maps = {weights(kQkvWeights, kQkv), cache(kKeys, Attention::kK),
                   cache(kValues, Attention::kV), weights(kOutWeights, kOut),
                   weights(kGateUpWeights, kGateUp), weights(kDownWeights, kDown)},
          .keys = operand(nodes[kQkv], Linear::kKeys),
          .values = operand(nodes[kQkv], Linear::kValues),
          .attention = adaptation(kQkv, kOut),
          .mlp = adaptation(kGateUp, kDown)};
}

Problem problem_of(const std::vector<LayerNodes>& layers) {
  const LayerNodes& first = layers.front();
  const auto& attention = *first[kAttention].as<Attention>();
  const auto queries = static_cast<int>(attention.queries);
  const auto prefix = static_cast<int>(prefix_of(attention));
  const bool is_narrow =
      !first.is_adaptive() && prefix <= most_prefix_parts(attention) * kNarrowPartKeys;
  const int part_keys = is_narrow ? kNarrowPartKeys : kWidePartKeys;
  Problem p{.attention = attention,
            .adaptive = first.is_adaptive(),
            .prefix = prefix,
            .part_keys = part_keys,
            .prefix_parts = ceil_div(prefix, part_keys),
            .parts = ceil_div(prefix, part_keys) + ceil_div(queries, kNewPartKeys),
            .epsilon = first.epsilon(),
            .scale = static_cast<float>(attention.score_scale() * std::numbers::log2e),
            .activation = ops::SigmoidForm::of(ops::Activation::gelu),
            .layer_count = static_cast<int>(layers.size()),
            .rope_table = reinterpret_cast<const float2*>(operand(first[kQkv], Linear::kRopeTable)),
            .x = gpu::address(first.input_of(kQkv)),
            .y = gpu::address(layers.back().sum_of(kDown))};
  for (int sample = 0; sample < attention.batch; ++sample) {
    for (int query = 0; query < queries; query += kTileTokens) {
      const int last = std::min(queries - query, kTileTokens) - 1;
      p.tiles[p.tile_count++] = {
          .tokens = last + 1,
          .last_slot = last / 16 * 32 + std::min(last % 16, 7) * 4 + 3,
          .row = sample * queries + query,
          .query = query,
          .cache_row = sample * static_cast<int>(attention.kv_rows()) + query};
    }
  }
  return p;
}

/// Kernels that append to one KV cache never run at once, so they share a workspace, which then
/// stays in the L2 cache from step to step.
std::shared_ptr<gpu::GpuBuffer> workspace_for(const Problem& p, const Layer& last,
                                              const gpu::Card& card) {
  struct Made {
    const std::byte* keys;
    Attention attention;
    int parts;
    std::weak_ptr<gpu::GpuBuffer> buffer;
  };
  static std::mutex mutex;
  static std::vector<Made> made;
  const std::scoped_lock lock(mutex);
  std::erase_if(made, [](const Made& each) { return each.buffer.expired(); });
  for (const Made& each : made) {
    if (each.keys != last.keys || each.attention != p.attention || each.parts != p.parts) continue;
    if (auto buffer = each.buffer.lock()) return buffer;
  }
  auto buffer = std::make_shared<gpu::GpuBuffer>(card.index, sizeof(Workspace));
  gpu::GpuStream stream(card);
  stream.fill({buffer.get()}, 0xFF, sizeof(Workspace));
  stream.synchronize();
  made.push_back({last.keys, p.attention, p.parts, buffer});
  return buffer;
}

class DecoderKernel final : public Kernel {
 public:
  DecoderKernel(const Problem& problem, const std::vector<Layer>& layers, const gpu::Card& card)
      : problem_(problem),
        layers_(card.index, std::ssize(layers) * int64_t{sizeof(Layer)}),
        workspace_(workspace_for(problem, layers.back(), card)) {
    gpu::GpuStream(card).write({&layers_}, layers.data(),
                               std::ssize(layers) * int64_t{sizeof(Layer)});
    problem_.layers = reinterpret_cast<const Layer*>(layers_.data());
    problem_.workspace = reinterpret_cast<Workspace*>(workspace_->data());
    problem_.parts_of_tiles = problem_.workspace->parts;
  }

  void launch(Stream& stream, const Arguments& /*arguments*/) override {
    enqueue(problem_, gpu::queue_of(stream));
  }

  Fields implementation() const override {
    return {{"kernel", "native, Hopper (persistent decoder layers)"}};
  }

 private:
  Problem problem_;
  gpu::GpuBuffer layers_;
  std::shared_ptr<gpu::GpuBuffer> workspace_;
};

}  // namespace

std::unique_ptr<Kernel> plan_fusion(Nodes nodes, const gpu::Card& card) {
  std::vector<LayerNodes> of_layers;
  while (!nodes.empty())
    nodes = nodes.subspan(of_layers.emplace_back(LayerNodes::first_of(nodes).value()).all.size());
  const Problem problem = problem_of(of_layers);
  std::vector<Layer> layers(of_layers.size());
  std::ranges::transform(of_layers, layers.begin(),
                         [&](const LayerNodes& each) { return layer_of(each, problem); });
  return std::make_unique<DecoderKernel>(problem, layers, card);
}

}  // namespace accelbench::sm90::decoder
