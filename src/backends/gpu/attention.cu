// Flash attention, forward, on any vendor's tensor cores.
//
// Warps:    four, all alike. They load a step's values during its `Q · Kᵀ`, and the next step's
//           keys during its `P · V`.
// Tiles:    16 or 32 rows to a warp, each a query and a head of one key/value group, so that
//           grouped heads read their keys once; 16 to 64 keys a step.
// Shared:   [Q | K | V], one step of each, in padded rows.
// Barriers: `finish_copies` before each of the two MMAs.
//
// When the rows are few, blocks also share out the keys. Each part then gives an output and its
// log-sum-exp (LSE) as if it were a sample of its own, and `merge_splits` weighs them.

#include <algorithm>
#include <numbers>

#include "backends/gpu/head_rows.cuh"
#include "backends/gpu/kernels.hpp"
#include "backends/gpu/merge_parts.cuh"
#include "backends/gpu/online_softmax.cuh"

namespace accelbench::gpu {
namespace {

constexpr int kWarps = 4;
constexpr int kAttentionThreads = kWarps * kWarpSize;

struct ForwardProblem {
  ops::Attention op;
  int group_heads;
  /// Of one sample and key/value head.
  int rows;
  int row_blocks;
  float scale;  // to base 2
  const Bf16* q;
  const Bf16* k;
  const Bf16* v;
  Bf16* o;
  float* lse;
  /// In each part, if they are split.
  int split_keys;
  int key_stride;
  /// The elements between a group's heads of one query and those of the next.
  int query_gap;
};

/// Heads are padded with zeros to `kHeadSize`. A warp has `kRowTiles` tiles of rows.
template <int kHeadSize, int kRowTiles>
class Block {
  using Rows = HeadRows<kHeadSize>;
  static constexpr int kStride = Rows::kStride;
  static constexpr int kRowsThatFit = kBlockSharedBytes / Rows::kRowBytes;

 public:
  /// Tall blocks are for problems that fill the card as they are.
  static constexpr bool kMaySplit = kRowTiles == 1;
  static constexpr int kRows = kWarps * kRowTiles * kTileSide;
  static constexpr int kKeys = kHeadSize <= 128 && kRows + 128 <= kRowsThatFit ? 64
                               : kRows + 64 <= kRowsThatFit                    ? 32
                                                                               : 16;
  static constexpr int kSharedBytes = (kRows + 2 * kKeys) * Rows::kRowBytes;

  __device__ Block(const ForwardProblem& p, Bf16* shared)
      : p_(p), q_(shared), k_(q_ + kRows * kStride), v_(k_ + kKeys * kStride) {
    const int groups = static_cast<int>(gridDim.x) / p.row_blocks;
    const int group = static_cast<int>(blockIdx.x) % groups;
    sample_ = group / static_cast<int>(p.op.kv_heads);
    kv_head_ = group % static_cast<int>(p.op.kv_heads);
    o_ = p.o + first_query_of(sample_);
    lse_ =
        p.op.for_backward ? p.lse + p.op.lse_offset(sample_, 0, kv_head_ * p.group_heads) : nullptr;
    if constexpr (kMaySplit) {
      first_key_ = sample_ / static_cast<int>(p.op.batch) * p.split_keys;
      sample_ %= static_cast<int>(p.op.batch);
    }
    first_of_keys_ = p.op.key_offset(sample_, 0, kv_head_);
    // Reversed, because under a mask the last queries take longest.
    first_row_ = (p.row_blocks - 1 - static_cast<int>(blockIdx.x) / groups) * kRows;
    // Keys under a sliding window are never split.
    if (kMaySlide && p.op.window > 0) first_key_ = static_cast<int>(p.op.first_key(query_of(0)));
  }

  __device__ void run() {
    const Bf16* queries = p_.q + first_query_of(sample_);
    const int seen_by_all = visible_to(0);
    int end = visible_to(kRows - 1);
    // A part that no row sees takes one step all the same, which its mask makes nothing.
    if constexpr (kMaySplit) end = min(max(end, first_key_ + 1), first_key_ + p_.split_keys);
    prefetch_settled_keys();
    pdl_wait_and_trigger();
    copy_keys(k_, p_.k, first_key_);
    Rows::template start_copying<kRows, kAttentionThreads>(
        q_, p_.rows - first_row_, static_cast<int>(p_.op.head_size),
        [&](int row) { return queries + offset_of(row); });
    for (int key = first_key_; key < end; key += kKeys) {
      finish_copies();
      copy_keys(v_, p_.v, key);
      TileAccumulator scores[kRowTiles][kKeyTiles] = {};
      Rows::mma_abt(scores, q_ + first_row_of(0) * kStride, k_);
      finish_copies();
      if (key + kKeys < end) copy_keys(k_, p_.k, key + kKeys);
      if (key + kKeys > seen_by_all) mask(scores, key);
      if (kMaySlide && key < end - window()) mask<true>(scores, key + window());
#pragma unroll
      for (int tile = 0; tile < kRowTiles; ++tile)
        softmax_[tile].exponentiate(scores[tile], p_.scale, output_[tile]);
      Rows::mma_ab(output_, scores, v_);
    }
    store();
  }

 private:
  /// Tall blocks have no scalar registers left for a sliding window on AMD.
  static constexpr bool kMaySlide = kRowTiles == 1;
  __device__ int window() const { return static_cast<int>(p_.op.most_keys_seen()); }
  static constexpr int kKeyTiles = kKeys / kTileSide;
  using Scores = TileAccumulator[kRowTiles][kKeyTiles];

  __device__ static int first_row_of(int tile) {
    return (static_cast<int>(threadIdx.x) / kWarpSize * kRowTiles + tile) * kTileSide;
  }
  __device__ int query_of(int row) const {
    // Unsigned, because that division is shorter.
    return static_cast<int>(static_cast<unsigned>(min(first_row_ + row, p_.rows - 1)) /
                            p_.group_heads);
  }
  /// From the group's first query, in `q` or `o`. The other groups' heads lie between queries.
  __device__ int64_t offset_of(int row) const {
    return int64_t{first_row_ + row} * static_cast<int>(p_.op.head_size) +
           int64_t{query_of(row)} * p_.query_gap;
  }
  __device__ int64_t first_query_of(int sample) const {
    return p_.op.query_offset(sample, 0, kv_head_ * p_.group_heads);
  }
  __device__ int visible_to(int row) const {
    return static_cast<int>(p_.op.visible_keys(query_of(row)));
  }

  __device__ void copy_keys(Bf16* to, const Bf16* from, int first) const {
    Rows::template start_copying_strided<kKeys, kAttentionThreads>(
        to, static_cast<int>(p_.op.keys) - first, static_cast<int>(p_.op.head_size),
        from + first_of_keys_ + int64_t{first} * p_.key_stride, p_.key_stride);
  }

  /// Keys from long ago have left the cache. One block of each part asks for them.
  __device__ void prefetch_settled_keys() const {
    constexpr int kAtOnce = 32;
    constexpr int kPieces = ceil_div(kHeadSize, kAtOnce);
    if (!kMaySplit || first_row_ > 0) return;
    const int keys = min(static_cast<int>(p_.op.settled_keys) - first_key_, 4 * kKeys);
#pragma unroll 1
    for (auto i = static_cast<int>(threadIdx.x); i < min(keys, p_.split_keys) * kPieces;
         i += kAttentionThreads) {
      const int64_t offset = first_of_keys_ + int64_t{first_key_ + i / kPieces} * p_.key_stride +
                             min(i % kPieces * kAtOnce, static_cast<int>(p_.op.head_size) - 1);
      prefetch(p_.k + offset);
      prefetch(p_.v + offset);
    }
  }

  /// Hides the keys from each row's limit on, or else the earlier ones.
  template <bool kEarlier = false>
  __device__ void mask(Scores& scores, int first_key) const {
#pragma unroll
    for (int tile = 0; tile < kRowTiles; ++tile) {
      int visible[kLaneRows];
#pragma unroll
      for (int row = 0; row < kLaneRows; ++row)
        visible[row] = visible_to(first_row_of(tile) + tile_row(row)) - first_key;
#pragma unroll
      for (int i = 0; i < kKeyTiles * kTileValues; ++i) {
        const int value = i % kTileValues;
        // No comparisons, since on AMD the results of so many do not fit in the scalar registers.
        const int later_keys =
            visible[lane_row_of(value)] - 1 - (i / kTileValues * kTileSide + tile_column(value));
        float& score = scores[tile][i / kTileValues].values[value];
        score =
            fminf(score, copysignf(INFINITY, __uint_as_float(kEarlier ? ~later_keys : later_keys)));
      }
    }
  }

  __device__ void store() const {
#pragma unroll
    for (int i = 0; i < kRowTiles * kLaneRows; ++i) {
      const int tile = i / kLaneRows;
      const int lane_row = i % kLaneRows;
      const int row = first_row_of(tile) + tile_row(lane_row);
      const float denominator = softmax_[tile].denominator(lane_row);
      if (first_row_ + row >= p_.rows) continue;
      const float factor = kMaySplit && denominator == 0 ? 0 : 1 / denominator;
      Rows::store(o_ + offset_of(row), output_[tile], lane_row, factor,
                  static_cast<int>(p_.op.head_size));
      if (lse_ != nullptr && tile_column(0) == 0) {
        lse_[p_.op.lse_offset(0, query_of(row), (first_row_ + row) % p_.group_heads)] =
            softmax_[tile].shift(lane_row) * std::numbers::ln2_v<float> + logf(denominator);
      }
    }
  }

  const ForwardProblem& p_;
  Bf16* q_;
  Bf16* k_;
  Bf16* v_;
  /// Of the group's first query. `lse_` is null unless it is wanted.
  Bf16* o_;
  float* lse_;
  int sample_;
  int first_key_ = 0;
  int kv_head_;
  int first_row_;
  int64_t first_of_keys_;
  OnlineSoftmax softmax_[kRowTiles];
  TileAccumulator output_[kRowTiles][Rows::kTiles] = {};
};

template <typename B>
__global__ void __launch_bounds__(kAttentionThreads) flash_attention(ForwardProblem problem) {
  B(problem, reinterpret_cast<Bf16*>(dynamic_shared_memory())).run();
}

constexpr int kFewSplits = 4;
constexpr int kMergeThreads = 256;

/// A thread takes a packet of the output. `lse` is null unless it is wanted.
template <int kParts>
__global__ void __launch_bounds__(kMergeThreads)
    merge_splits(SplitAttention split, const MergePacket* parts, const float* part_lses,
                 MergePacket* o, float* lse) {
  const ops::Attention& op = split.op;
  const auto heads = static_cast<int>(op.heads);
  const auto queries = static_cast<int>(op.queries);
  const int rows = static_cast<int>(op.batch) * queries * heads;
  const int packets = static_cast<int>(op.head_size) / MergePacket::kSize;
  const auto index = static_cast<int>(global_thread());
  const int row = index / packets;
  const int64_t of_lse = op.lse_offset(row / heads / queries, row / heads % queries, row % heads);
  pdl_wait_and_trigger();
  if (row >= rows) return;

  const Merged merged =
      merge_parts<kParts>(split.splits, parts + index, rows * packets, part_lses + of_lse, rows);
  o[index] = merged.output;
  if (lse != nullptr && index % packets == 0) lse[of_lse] = merged.lse;
}

template <typename B>
void launch_blocks(const ops::Attention& op, const Call& call, int splits = 1) {
  const auto rows = static_cast<int>(op.queries * op.heads_per_group());
  const ForwardProblem problem{op,
                               static_cast<int>(op.heads_per_group()),
                               rows,
                               ceil_div(rows, B::kRows),
                               static_cast<float>(op.score_scale() * std::numbers::log2e),
                               call.operand<Bf16>(ops::Attention::kQ),
                               call.operand<Bf16>(ops::Attention::kK),
                               call.operand<Bf16>(ops::Attention::kV),
                               call.operand<Bf16>(ops::Attention::kO),
                               call.operand<float>(ops::Attention::kLse),
                               round_up(ceil_div(static_cast<int>(op.keys), splits), B::kKeys),
                               static_cast<int>(op.key_offset(0, 1, 0)),
                               static_cast<int>(op.query_offset(0, 1, -op.heads_per_group()))};
  launch_with_shared(call.queue, flash_attention<B>,
                     splits * op.batch * op.kv_heads * problem.row_blocks, kAttentionThreads,
                     B::kSharedBytes, problem);
}

/// Two tiles of rows halve the reads of keys, if that leaves a block for each multiprocessor.
template <int kHeadSize>
void launch_padded(const ops::Attention& op, const Call& call) {
  if constexpr (kHeadSize <= 128) {
    using Tall = Block<kHeadSize, 2>;
    if (op.window == 0 &&
        op.batch * op.heads * op.queries >= int64_t{Tall::kRows} * call.queue.multiprocessors)
      return launch_blocks<Tall>(op, call);
  }
  launch_blocks<Block<kHeadSize, 1>>(op, call);
}

}  // namespace

bool has_flash_attention(const ops::Attention& op) {
  constexpr int64_t kMostHeads = 1 << 16;
  return op.dtype == DType::bf16 && op.provider != ops::Provider::plain &&
         op.head_size % kPacketWidth<Bf16> == 0 && op.head_size <= 256 && op.heads <= kMostHeads &&
         std::max(op.keys, op.queries * op.heads_per_group()) <= INT32_MAX / 2;
}

void enqueue(const ops::Attention& op, const Call& call) {
  if (!has_flash_attention(op)) return enqueue_plain(op, call);
  with_padded_head(op.head_size, [&](auto size) { launch_padded<size()>(op, call); });
}

std::vector<SplitAttention> key_splits(const ops::Attention& op, int multiprocessors) {
  std::vector<SplitAttention> all;
  if (!has_flash_attention(op) || op.window > 0) return all;
  with_padded_head(op.head_size, [&](auto size) {
    using B = Block<size(), 1>;
    const int64_t blocks =
        op.batch * op.kv_heads * ceil_div<int64_t>(op.queries * op.heads_per_group(), B::kRows);
    const int64_t steps = ceil_div<int64_t>(op.keys, B::kKeys);
    for (const int blocks_each : {1, 2, 4}) {
      const int64_t wanted =
          std::clamp<int64_t>(blocks_each * multiprocessors / blocks, 1, kMostKeySplits);
      // No part is empty.
      const auto splits = static_cast<int>(ceil_div(steps, ceil_div(steps, wanted)));
      if (splits > (all.empty() ? 1 : all.back().splits)) all.push_back({op, splits});
    }
  });
  return all;
}

/// The parts' outputs, and then their LSEs.
int64_t workspace_bytes(const SplitAttention& split, int /*multiprocessors*/) {
  const ops::Attention& op = split.op;
  return split.splits * op.batch * op.queries * op.heads *
         (op.head_size * size_of(op.dtype) + size_of(DType::fp32));
}

std::byte* lses_in(const SplitAttention& split, const Call& call) {
  const ops::Attention& op = split.op;
  return call.workspace +
         split.splits * op.batch * op.queries * op.heads * op.head_size * size_of(op.dtype);
}

void enqueue_merge(const SplitAttention& split, const Call& call, std::byte* o, float* lse) {
  const ops::Attention& op = split.op;
  const int64_t elements = op.batch * op.queries * op.heads * op.head_size;
  launch(call.queue,
         split.splits <= kFewSplits ? merge_splits<kFewSplits> : merge_splits<kMostKeySplits>,
         ceil_div<int64_t>(elements / MergePacket::kSize, kMergeThreads), kMergeThreads, split,
         reinterpret_cast<MergePacket*>(call.workspace),
         reinterpret_cast<float*>(lses_in(split, call)), reinterpret_cast<MergePacket*>(o), lse);
}

void enqueue(const SplitAttention& split, const Call& call) {
  using ops::Attention;
  Attention op = split.op;
  std::byte* const operands[] = {call.operands[Attention::kQ], call.operands[Attention::kK],
                                 call.operands[Attention::kV], call.workspace,
                                 lses_in(split, call)};
  op.for_backward = true;
  with_padded_head(op.head_size, [&](auto size) {
    launch_blocks<Block<size(), 1>>(op, {call.queue, operands}, split.splits);
  });
  enqueue_merge(split, call, call.operands[Attention::kO],
                split.op.for_backward ? call.operand<float>(Attention::kLse) : nullptr);
}

}  // namespace accelbench::gpu
