#pragma once

#include <span>
#include <string>
#include <vector>

#include "backends/gpu/runtime/api.hpp"
#include "backends/gpu/runtime/card.hpp"
#include "ops/op.hpp"

/// Kernels that every GPU vendor's compiler builds.
namespace accelbench::gpu {

struct Call {
  Queue queue;
  /// Indexed by the op's `Slot`. Tensors start on a 16-byte boundary.
  std::span<std::byte* const> operands;
  std::byte* workspace = nullptr;

  template <typename T>
  T* operand(int slot) const {
    return reinterpret_cast<T*>(operands[slot]);
  }
  /// The operands in a form that a kernel can take.
  ops::ElementAccess elements() const {
    ops::ElementAccess access{};
    for (size_t slot = 0; slot < operands.size(); ++slot) access.operands[slot] = operands[slot];
    return access;
  }
};

void enqueue(const ops::Synthesize& op, const Call& call);
void enqueue(const ops::Copy& op, const Call& call);
void enqueue(const ops::Increment& op, const Call& call);
void enqueue(const ops::Digest& op, const Call& call);
void enqueue(const ops::RmsNorm& op, const Call& call);
void enqueue(const ops::RmsNormBackward& backward, const Call& call);

/// On the tensor cores if `has_flash_attention`, and otherwise as `enqueue_plain`.
void enqueue(const ops::Attention& op, const Call& call);
bool has_flash_attention(const ops::Attention& op);
void enqueue_plain(const ops::Attention& op, const Call& call);
void enqueue_plain(const ops::AttentionBackward& backward, const Call& call);

/// Flash attention whose keys are shared out among blocks, for when the queries cannot fill the
/// card. A second kernel merges the parts.
struct SplitAttention {
  ops::Attention op;
  int splits;

  std::string describe() const { return "keys in " + std::to_string(splits) + " parts"; }
};
/// Those worth timing.
std::vector<SplitAttention> key_splits(const ops::Attention& op, int multiprocessors);
void enqueue(const SplitAttention& split, const Call& call);
int64_t workspace_bytes(const SplitAttention& split, int multiprocessors);
constexpr int kMostKeySplits = 16;
/// In the call's workspace, after the parts' outputs.
std::byte* lses_in(const SplitAttention& split, const Call& call);
void enqueue_merge(const SplitAttention& split, const Call& call, std::byte* o,
                   float* lse = nullptr);

/// Paged attention on the tensor cores, with each sequence's pages shared out among blocks.
struct PagedSplits {
  ops::PagedAttention op;
  int splits;

  std::string describe() const { return "pages in " + std::to_string(splits) + " parts"; }
  /// Each split's output is that of an attention with one query.
  SplitAttention as_attention() const {
    return {{.batch = op.cache.sequences,
             .queries = 1,
             .heads = op.heads,
             .head_size = op.cache.head_size},
            splits};
  }
};
/// Those worth timing; none if only the plain kernel can run the op.
std::vector<PagedSplits> page_splits(const ops::PagedAttention& op, int multiprocessors);
void enqueue(const PagedSplits& split, const Call& call);
int64_t workspace_bytes(const PagedSplits& split, int multiprocessors);
void enqueue(const ops::PagedAttention& op, const Call& call);
void enqueue(const ops::GreedySample& op, const Call& call);

/// Attention's backward pass, and how flash attention divides its work.
struct DividedBackward {
  ops::AttentionBackward op;
  /// So many blocks share out the queries of the same keys, for when the keys cannot fill the card.
  int splits = 1;
  /// The keys' blocks add to `d_q` too, which saves two GEMMs of seven.
  bool by_atomics = false;
  /// They do so with 128 keys each.
  bool is_wide = false;

  std::string describe() const {
    return "queries in " + std::to_string(splits) + " parts" +
           (by_atomics ? ", d_q by atomics" : "") + (is_wide ? ", wide blocks" : "");
  }
  bool is_reproducible() const { return !by_atomics; }
};
/// Those worth timing, the likeliest first and any `by_atomics` last.
std::vector<DividedBackward> divisions_of(const ops::AttentionBackward& backward, const Card& card);
void enqueue(const DividedBackward& divided, const Call& call);
int64_t workspace_bytes(const DividedBackward& divided, int multiprocessors);

/// Whether the next two can run the op.
bool has_fused_epilogue(const ops::Linear& op);

/// What follows a Linear op's GEMM, whose result it takes in place of the weights.
struct LinearEpilogue {
  static constexpr int kProduct = ops::Linear::kW;
  ops::Linear op;
};
void enqueue(const LinearEpilogue& step, const Call& call);

/// A Linear op of few rows in one kernel, with the size of its blocks.
struct SkinnyLinear {
  ops::Linear op;
  int tokens;
  int columns;
  int threads;

  std::string describe() const {
    return "skinny " + std::to_string(tokens) + "x" + std::to_string(columns) + ", " +
           std::to_string(threads) + " threads";
  }
};
/// Those worth timing.
std::vector<SkinnyLinear> skinny_tilings(const ops::Linear& op, int multiprocessors);
void enqueue(const SkinnyLinear& tiled, const Call& call);

void enqueue(const ops::LayerNorm& op, const Call& call);
void enqueue(const ops::QuantiseRows& op, const Call& call);
void enqueue(const ops::Affine& op, const Call& call);
void enqueue(const ops::CopyRows& op, const Call& call);
/// Not constrained itself, because compilers differ in whether a symbol names its constraints.
template <typename Op>
void enqueue_elements(const Op& op, const Call& call);
template <ops::ElementOp Op>
void enqueue(const Op& op, const Call& call) {
  enqueue_elements(op, call);
}

void enqueue(const ops::LayerNormBackward& op, const Call& call);
void enqueue(const ops::SplitHeads& op, const Call& call);
void enqueue(const ops::MergeHeads& op, const Call& call);
void enqueue(const ops::Activate& op, const Call& call);
void enqueue(const ops::ActivateBackward& op, const Call& call);
void enqueue(const ops::Reduce& op, const Call& call);
void enqueue(const ops::SumRows& op, const Call& call);
void enqueue(const ops::EmbedBackward& op, const Call& call);
void enqueue(const ops::CrossEntropy& op, const Call& call);
void enqueue(const ops::CastFp8& op, const Call& call);
void enqueue(const ops::CastActivation& op, const Call& call);
void enqueue(const ops::AdamW& op, const Call& call);

int64_t workspace_bytes(const ops::RmsNorm& op, int multiprocessors);
int64_t workspace_bytes(const ops::RmsNormBackward& op, int multiprocessors);
int64_t workspace_bytes(const ops::LayerNorm& op, int multiprocessors);
int64_t workspace_bytes(const ops::LayerNormBackward& op, int multiprocessors);
int64_t workspace_bytes(const ops::CastActivation& op, int multiprocessors);
int64_t workspace_bytes(const ops::MergeHeads& op, int multiprocessors);
int64_t workspace_bytes(const ops::Activate& op, int multiprocessors);
int64_t workspace_bytes(const ops::ActivateBackward& op, int multiprocessors);
int64_t workspace_bytes(const ops::Reduce& op, int multiprocessors);
int64_t workspace_bytes(const ops::SumRows& op, int multiprocessors);
int64_t workspace_bytes(const ops::EmbedBackward& op, int multiprocessors);
int64_t workspace_bytes(const ops::AdamW& op, int multiprocessors);

void enqueue(const ops::RouteRows& op, const Call& call);
void enqueue(const ops::ScatterRows& op, const Call& call);
void enqueue(const ops::GatherRows& op, const Call& call);
void enqueue(const ops::PeerBarrier& op, const Call& call);
int64_t workspace_bytes(const ops::RouteRows& op, int multiprocessors);
int64_t workspace_bytes(const ops::ScatterRows& op, int multiprocessors);

void enqueue(const ops::QuantiseBlocks& op, const Call& call);
void enqueue(const ops::ChooseExperts& op, const Call& call);
void enqueue(const ops::PermuteRows& op, const Call& call);
void enqueue(const ops::UnpermuteRows& op, const Call& call);

/// A grouped GEMM, with the size of its blocks.
struct GroupedTiling {
  ops::GroupedGemm op;
  int rows;
  int columns;

  std::string describe() const {
    return "grouped " + std::to_string(rows) + "x" + std::to_string(columns);
  }
};
/// Those worth timing.
std::vector<GroupedTiling> grouped_tilings(const ops::GroupedGemm& op);
void enqueue(const GroupedTiling& tiled, const Call& call);

/// Copies between any two addresses that the device can reach, however they are aligned.
void enqueue_copy(const Queue& queue, std::byte* to, const std::byte* from, int64_t bytes);

}  // namespace accelbench::gpu
