// The owner of the memory that the kernel of token_layers.cu needs.

#include "backends/cuda/sm90/generation/token_layers.hpp"
#include "backends/gpu/runtime/portable_kernel.hpp"

namespace accelbench::sm90::token_layers {
namespace {

class TokenLayers final : public Kernel {
 public:
  TokenLayers(std::span<const graph::Node> nodes, const gpu::Card& card) {
    std::vector<BoundOp> ops;
    for (const graph::Node& node : nodes)
      ops.push_back({node.op(), gpu::addresses_of(node.places())});
    gpu::GpuStream stream(card);
    prepared_ = prepare(ops, card.multiprocessors, [&](const void* content, int64_t bytes) {
      const auto& made = buffers_.emplace_back(std::make_unique<gpu::GpuBuffer>(card.index, bytes));
      if (content != nullptr) stream.write({made.get()}, content, bytes);
      stream.synchronize();
      return made->data();
    });
  }

  void launch(Stream& stream, const Arguments& /*arguments*/) override {
    prepared_.enqueue({.queue = gpu::queue_of(stream)});
  }

  Fields implementation() const override {
    return {{"kernel", "native, Hopper (" + prepared_.description + ")"}};
  }

 private:
  std::vector<std::unique_ptr<gpu::GpuBuffer>> buffers_;
  Prepared prepared_;
};

}  // namespace

std::unique_ptr<Kernel> plan_fusion(std::span<const graph::Node> nodes, const gpu::Card& card) {
  return std::make_unique<TokenLayers>(nodes, card);
}

}  // namespace accelbench::sm90::token_layers
