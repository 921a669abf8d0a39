#pragma once

// Which layers of a decode step are one kernel. This needs no CUDA.

#include <functional>
#include <span>

#include "backends/cuda/sm90/gemm/gemv.hpp"
#include "backends/gpu/paged_limits.hpp"
#include "backends/gpu/runtime/card.hpp"
#include "graph/graph.hpp"

namespace accelbench::sm90::token_layers {

/// A layer is five nodes: a Linear op, paged attention, and three more Linear ops.
constexpr size_t kNodes = 5;
constexpr size_t kAttentionNode = 1;
/// A block keeps a Linear op's whole input in shared memory.
constexpr int64_t kMostInputs = 32768;

inline bool suits(const ops::Linear& op) {
  return op.m == 1 && op.x_dtype() == DType::bf16 && op.n % (2 * kTilePairs) == 0 &&
         op.k * size_of(op.dtype) % kSwizzleBytes == 0 && op.k <= kMostInputs &&
         op.positions == 0 && op.kv_cols == 0;
}

/// Whether the layer at `nodes[at]` is like the first.
inline bool is_layer(std::span<const graph::Node> nodes, size_t at) {
  using ops::PagedAttention;
  const auto* first = nodes[kAttentionNode].as<PagedAttention>();
  const auto* own = nodes[at + kAttentionNode].as<PagedAttention>();
  if (own == nullptr || !gpu::fits_tensor_cores(*own) || own->cache.sequences != 1 ||
      own->cache != first->cache || own->heads != first->heads)
    return false;
  for (size_t i = 0; i < kNodes; ++i) {
    if (i == kAttentionNode) continue;
    const auto* op = nodes[at + i].as<ops::Linear>();
    if (op == nullptr || !suits(*op) || *op != *nodes[i].as<ops::Linear>() ||
        op->dtype != nodes[0].as<ops::Linear>()->dtype)
      return false;
  }
  return true;
}

/// How many such layers the nodes begin with. The kernel keeps their order and writes all their
/// results, so it does not matter how they are wired.
inline size_t count_in(std::span<const graph::Node> nodes, int multiprocessors) {
  size_t count = 0;
  while ((count + 1) * kNodes <= nodes.size() && is_layer(nodes, count * kNodes)) ++count;
  const bool has_blocks =
      count > 0 &&
      nodes[kAttentionNode].as<ops::PagedAttention>()->cache.kv_heads <= multiprocessors;
  return has_blocks ? count : 0;
}

std::unique_ptr<Kernel> plan_fusion(std::span<const graph::Node> nodes, const gpu::Card& card);

// Between that and the CUDA code.

struct BoundOp {
  const ops::Op* op;
  std::vector<std::byte*> operands;
};

/// Gives device memory that lasts as long as the kernel, with that `content` unless it is null.
using Allocate = std::function<std::byte*(const void* content, int64_t bytes)>;

struct Prepared {
  std::string description;
  std::function<void(const gpu::Call&)> enqueue;
};

Prepared prepare(const std::vector<BoundOp>& ops, int multiprocessors, const Allocate& allocate);

}  // namespace accelbench::sm90::token_layers
