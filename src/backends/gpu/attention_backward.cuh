#pragma once

// What the blocks of attention's backward pass share, and the one that owns some queries and passes
// over the keys. Those of key_blocks.cuh own some keys, and pass over the queries.
//
// Warps:    one for each 16 rows that the block owns, all alike.
// Tiles:    32 or 64 own rows, or 128 in a wide block, and 16 to 64 passing rows a step.
// Shared:   [own | own partner | passing | passing partner | the passing queries' statistics].
//           A wide block has two stages of `passing`.
// Barriers: `finish_copies` after each of a step's two loads.

#include <numbers>

#include "backends/gpu/head_rows.cuh"
#include "backends/gpu/key_schedule.hpp"
#include "ops/element_access.hpp"

namespace accelbench::gpu {

/// What the gradient of a query's softmax needs beside the scores.
struct alignas(8) QueryStats {
  float lse;  // to base 2
  /// `o · d_o`
  float delta;
};

struct BackwardProblem {
  ops::Attention op;
  ops::ElementAccess at;
  /// Laid out like `lse`.
  QueryStats* stats;
  /// Of `d_q`, for blocks that add to it. See `QuerySums`.
  float* sums;
  KeySchedule schedule;
  /// Each split of the schedule writes its own `d_k` and `d_v`, this far after the last one's.
  int64_t split_stride;
  float scale;

  __device__ int head_size() const { return static_cast<int>(op.head_size); }
  __device__ int group_heads() const {
    return static_cast<int>(op.heads) / static_cast<int>(op.kv_heads);
  }
  __device__ QueryStats stats_of(int sample, int query, int head) const {
    return query < op.queries ? stats[op.lse_offset(sample, query, head)] : QueryStats{};
  }
  /// Before any mask.
  __device__ float probability(float score, float lse) const {
    return power_of_two(fmaf(score, scale * std::numbers::log2e_v<float>, -lse));
  }
};

/// The passing rows that one of a block's own is not masked from.
struct Visible {
  int first;
  int count;

  /// Both ends in one comparison.
  __device__ bool has(int row) const {
    return static_cast<unsigned>(row - first) < static_cast<unsigned>(count);
  }
};

/// A block's shared memory. The scores come from `own` and `passing`, which are queries and keys
/// in one order or the other, and the probabilities' gradient from their partners, `d_o` and `v`.
template <int kHeadSize, bool kWide = false>
class BackwardBlock {
 public:
  using Rows = HeadRows<kHeadSize>;

 private:
  static constexpr int kStages = kWide ? 2 : 1;
  static constexpr int bytes_for(int own, int step) {
    return (2 * own + (kStages + 1) * step) * Rows::kRowBytes +
           step * static_cast<int>(sizeof(QueryStats));
  }
  static constexpr bool fits(int own, int step) {
    return kWide || bytes_for(own, step) <= kBlockSharedBytes;
  }

 public:
  static constexpr int kOwn = kWide ? 128 : fits(64, 16) ? 64 : 32;
  static constexpr int kStep = kHeadSize <= 128 && fits(kOwn, 64) ? 64 : fits(kOwn, 32) ? 32 : 16;
  static constexpr int kThreads = kOwn / kTileSide * kWarpSize;
  static constexpr int kSharedBytes = bytes_for(kOwn, kStep);

 protected:
  __device__ explicit BackwardBlock(const BackwardProblem& p) : p_(p) {}

  __device__ static Bf16* own() { return reinterpret_cast<Bf16*>(dynamic_shared_memory()); }
  __device__ static Bf16* own_partner() { return own() + kOwn * Rows::kStride; }
  __device__ static Bf16* passing(int stage = 0) {
    return own_partner() + (kOwn + stage * kStep) * Rows::kStride;
  }
  __device__ static Bf16* passing_partner() { return passing(kStages); }
  __device__ static QueryStats* passing_stats() {
    return reinterpret_cast<QueryStats*>(passing_partner() + kStep * Rows::kStride);
  }

  template <int kCount>
  __device__ void copy_queries(Bf16* to, int slot, int sample, int first, int head) const {
    copy<kCount>(to, p_.at.as<Bf16>(slot) + p_.op.query_offset(sample, first, head),
                 p_.op.query_offset(0, 1, 0), p_.op.queries - first);
  }
  template <int kCount>
  __device__ void copy_keys(Bf16* to, int slot, int sample, int first, int kv_head) const {
    copy<kCount>(to, p_.at.as<Bf16>(slot) + p_.op.key_offset(sample, first, kv_head),
                 p_.op.key_offset(0, 1, 0), p_.op.keys - first);
  }

  /// Calls `use(score, d_probability, row, column)` for each that this lane holds. `row` counts the
  /// lane's own, and `column` the warp's.
  template <int kRowTiles, int kColumnTiles, typename Use>
  __device__ static void for_each(TileAccumulator (&scores)[kRowTiles][kColumnTiles],
                                  TileAccumulator (&d_probabilities)[kRowTiles][kColumnTiles],
                                  Use use) {
#pragma unroll
    for (int i = 0; i < kRowTiles * kColumnTiles * kTileValues; ++i) {
      const int down = i / kTileValues % kRowTiles;
      const int across = i / kTileValues / kRowTiles;
      const int value = i % kTileValues;
      use(scores[down][across].values[value], d_probabilities[down][across].values[value],
          down * kLaneRows + lane_row_of(value), across * kTileSide + tile_column(value));
    }
  }

  const BackwardProblem& p_;

 private:
  template <int kCount>
  __device__ void copy(Bf16* to, const Bf16* from, int64_t stride, int64_t existing) const {
    Rows::template start_copying_strided<kCount, kThreads>(
        to, static_cast<int>(existing), p_.head_size(), from, static_cast<int>(stride));
  }
};

/// `d_q` for some queries of one head.
template <int kHeadSize>
class QueryBlock : public BackwardBlock<kHeadSize> {
  using W = BackwardBlock<kHeadSize>;
  using W::p_;

 public:
  static int64_t count(const BackwardProblem& p) {
    return p.op.batch * p.op.heads * ceil_div<int64_t>(p.op.queries, W::kOwn);
  }

  __device__ explicit QueryBlock(const BackwardProblem& p) : W(p) {
    const auto heads = static_cast<unsigned>(p.op.heads);
    const auto all_heads = static_cast<unsigned>(p.op.batch) * heads;
    sample_ = static_cast<int>(blockIdx.x % all_heads / heads);
    head_ = static_cast<int>(blockIdx.x % heads);
    // Reversed, because under a mask the last queries take longest.
    first_ = static_cast<int>((gridDim.x - 1 - blockIdx.x) / all_heads) * W::kOwn;
  }

  __device__ void run() {
    const int kv_head = head_ / p_.group_heads();
    const int last = min(first_ + W::kOwn, static_cast<int>(p_.op.queries)) - 1;
    const auto first_key = static_cast<int>(p_.op.first_key(first_));
    const auto keys = static_cast<int>(p_.op.visible_keys(last));
    this->template copy_queries<W::kOwn>(W::own(), ops::AttentionBackward::kQ, sample_, first_,
                                         head_);
    this->template copy_queries<W::kOwn>(W::own_partner(), ops::AttentionBackward::kDO, sample_,
                                         first_, head_);
    this->template copy_keys<W::kStep>(W::passing_partner(), ops::AttentionBackward::kV, sample_,
                                       first_key, kv_head);
    QueryStats stats[kLaneRows];
    Visible visible[kLaneRows];
#pragma unroll
    for (int row = 0; row < kLaneRows; ++row) {
      stats[row] = p_.stats_of(sample_, query(row), head_);
      const auto first = static_cast<int>(p_.op.first_key(min(query(row), last)));
      visible[row] = {first, static_cast<int>(p_.op.visible_keys(min(query(row), last))) - first};
    }

    TileAccumulator d_q[1][W::Rows::kTiles] = {};
    for (int key = first_key; key < keys; key += W::kStep) {
      TileAccumulator scores[1][W::kStep / kTileSide] = {};
      TileAccumulator d_scores[1][W::kStep / kTileSide] = {};
      finish_copies();
      this->template copy_keys<W::kStep>(W::passing(), ops::AttentionBackward::kK, sample_, key,
                                         kv_head);
      W::Rows::mma_abt(d_scores, W::own_partner() + warp_row() * W::Rows::kStride,
                       W::passing_partner());
      finish_copies();
      if (const int next = key + W::kStep; next < keys)
        this->template copy_keys<W::kStep>(W::passing_partner(), ops::AttentionBackward::kV,
                                           sample_, next, kv_head);
      W::Rows::mma_abt(scores, W::own() + warp_row() * W::Rows::kStride, W::passing());
      W::for_each(scores, d_scores, [&](float score, float& d_score, int row, int passing) {
        const float weight = p_.probability(score, stats[row].lse);
        d_score = (visible[row].has(key + passing) ? weight : 0) * (d_score - stats[row].delta);
      });
      W::Rows::mma_ab(d_q, d_scores, W::passing());
    }
#pragma unroll
    for (int row = 0; row < kLaneRows; ++row) {
      if (query(row) >= p_.op.queries) continue;
      W::Rows::store(p_.at.template as<Bf16>(ops::AttentionBackward::kDQ) +
                         p_.op.query_offset(sample_, query(row), head_),
                     d_q[0], row, p_.scale, p_.head_size());
    }
  }

 private:
  __device__ static int warp_row() { return static_cast<int>(threadIdx.x) / kWarpSize * kTileSide; }
  __device__ int query(int lane_row) const { return first_ + warp_row() + tile_row(lane_row); }

  int sample_;
  int head_;
  int first_;
};

}  // namespace accelbench::gpu
