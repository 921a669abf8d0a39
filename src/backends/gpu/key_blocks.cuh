#pragma once

// The blocks of attention's backward pass that own some keys, laid out as in
// attention_backward.cuh. Loads from shared memory bound them. So the one that finds all three
// gradients passes the probabilities and the scores' gradient through it, and gives each warp a
// squarer part of a GEMM.

#include "backends/gpu/attention_backward.cuh"

namespace accelbench::gpu {

/// The fp32 sums of `d_q` lie as accumulators hold them, so that a warp adds to one run of memory:
/// [sample][step of queries][head][tile's row][tile's column][as `add_atomically` has them].
template <int kHeadSize, bool kWide>
struct QuerySums {
  static constexpr int kStep = BackwardBlock<kHeadSize, kWide>::kStep;
  static constexpr int kRowTiles = kStep / kTileSide;
  static constexpr int kColumnTiles = HeadRows<kHeadSize>::kTiles;

  /// How many rows of tiles there are.
  ACCELBENCH_SHARED static int64_t tile_rows(const ops::Attention& op) {
    return op.batch * steps(op) * op.heads * kRowTiles;
  }
  ACCELBENCH_SHARED static int steps(const ops::Attention& op) {
    return (static_cast<int>(op.queries) + kStep - 1) / kStep;
  }
  ACCELBENCH_SHARED static int64_t offset_of(int64_t tile_row, int column_tile) {
    return (tile_row * kColumnTiles + column_tile) * kTileSide * kTileSide;
  }
};

/// A warp's rectangle of a GEMM's result, which is so many tiles down and across.
template <int kAllRows, int kAllColumns, int kWarps, bool kSquare>
struct WarpTiles {
  /// Eight warps need four across to have two rows of tiles each in `d_q`.
  static constexpr int kMostAcross = kWarps == 8 && kAllRows < kWarps ? 4 : 2;
  static constexpr int kWarpsAcross = kSquare && kAllColumns % 2 == 0 ? kMostAcross : 1;
  static constexpr int kRows = kAllRows * kWarpsAcross / kWarps;
  static constexpr int kColumns = kAllColumns / kWarpsAcross;
  static_assert(kRows > 0);

  __device__ static int first_row() { return warp() / kWarpsAcross * kRows * kTileSide; }
  __device__ static int first_column() { return warp() % kWarpsAcross * kColumns * kTileSide; }
  /// Of this lane's rows.
  __device__ static int row(int index) {
    return first_row() + index / kLaneRows * kTileSide + tile_row(index % kLaneRows);
  }

  /// Adds a product through `kDepth`. `left(row, k)` loads a tile, and `right` has a row for each
  /// k.
  template <int kDepth, typename Left>
  __device__ void add_product(Left left, const Bf16* right, int stride) {
#pragma unroll
    for (int k = 0; k < kDepth; k += kTileSide) {
      Tile lefts[kRows];
#pragma unroll
      for (int i = 0; i < kRows; ++i) lefts[i] = left(first_row() + i * kTileSide, k);
#pragma unroll
      for (int j = 0; j < kColumns; ++j) {
        const Tile other =
            load_transposed_tile(right + k * stride + first_column() + j * kTileSide, stride);
#pragma unroll
        for (int i = 0; i < kRows; ++i) mma(tiles[i][j], lefts[i], other);
      }
    }
  }

  /// Writes one of this lane's rows, into one of that `width`.
  __device__ void store(int index, Bf16* to, float factor, int width) const {
    HeadRows<kColumns * kTileSide>::store(to + first_column(), tiles[index / kLaneRows],
                                          index % kLaneRows, factor, width - first_column());
  }

  TileAccumulator tiles[kRows][kColumns] = {};

 private:
  __device__ static int warp() { return static_cast<int>(threadIdx.x) / kWarpSize; }
};

/// What the blocks that own some keys of one head share. They sum over the heads of its group.
template <int kHeadSize, bool kSquare, bool kWide = false>
class KeyOwner : public BackwardBlock<kHeadSize, kWide> {
  using W = BackwardBlock<kHeadSize, kWide>;

 public:
  static int64_t count(const BackwardProblem& p) { return p.schedule.blocks(); }

  __device__ explicit KeyOwner(const BackwardProblem& p)
      : W(p), work_(p.schedule.work_of(static_cast<int>(blockIdx.x))) {}

 protected:
  using W::p_;
  using Step = KeySchedule::Step;
  template <int kRows, int kColumns>
  using Part = WarpTiles<kRows / kTileSide, kColumns / kTileSide, W::kOwn / kTileSide, kSquare>;
  using ScorePart = Part<W::kOwn, W::kStep>;
  using GradientPart = Part<W::kOwn, kHeadSize>;

  __device__ void copy_own(Bf16* to, int slot) const {
    this->template copy_keys<W::kOwn>(to, slot, work_.sample, work_.first_key, work_.kv_head);
  }
  __device__ void copy_step(Bf16* to, int slot, Step step) const {
    this->template copy_queries<W::kStep>(to, slot, work_.sample, step.tile * W::kStep, step.head);
  }

  /// A thread fetches one query's, and then keeps them for the block.
  __device__ QueryStats stats_of(Step step) const {
    const int query = step.tile * W::kStep + static_cast<int>(threadIdx.x) % W::kStep;
    return p_.stats_of(work_.sample, query, step.head);
  }
  __device__ static void keep(QueryStats stats) {
    if (threadIdx.x < W::kStep) W::passing_stats()[threadIdx.x] = stats;
  }

  __device__ static ScorePart dots_of(const Bf16* own, const Bf16* passing) {
    ScorePart dots;
    W::Rows::mma_abt(dots.tiles, own + ScorePart::first_row() * W::Rows::kStride,
                     passing + ScorePart::first_column() * W::Rows::kStride);
    return dots;
  }

  /// Turns the scores into probabilities, and the `gradient` of those into that of the scores.
  __device__ void differentiate(Step step, ScorePart& weights, ScorePart& gradient) const {
    // A lane's neighbouring columns share a load.
    const auto* pairs =
        reinterpret_cast<const Packet<float>*>(W::passing_stats() + ScorePart::first_column());
    W::for_each(weights.tiles, gradient.tiles,
                [&](float& score, float& d_score, int /*row*/, int column) {
                  const Packet<float> pair = pairs[column >> 1];
                  const bool is_second = (column & 1) != 0;
                  score = p_.probability(score, is_second ? pair[2] : pair[0]);
                  d_score = score * (d_score - (is_second ? pair[3] : pair[1]));
                });
    mask(step.tile * W::kStep, weights, gradient);
  }

  __device__ void store(int slot, const GradientPart& gradient, float factor) const {
    Bf16* of_split = p_.at.template as<Bf16>(slot) + work_.split * p_.split_stride;
#pragma unroll
    for (int row = 0; row < GradientPart::kRows * kLaneRows; ++row) {
      const int key = work_.first_key + GradientPart::row(row);
      if (key < p_.op.keys)
        gradient.store(row, of_split + p_.op.key_offset(work_.sample, key, work_.kv_head), factor,
                       p_.head_size());
    }
  }

  KeySchedule::Work work_;

 private:
  __device__ void mask(int first_query, ScorePart& weights, ScorePart& d_scores) const {
    const KeySchedule& schedule = p_.schedule;
    const int last_key = work_.first_key + W::kOwn - 1;
    if (last_key < p_.op.keys && first_query >= schedule.first_query(last_key) &&
        first_query + W::kStep <= schedule.end_query(work_.first_key))
      return;
    Visible visible[ScorePart::kRows * kLaneRows];
#pragma unroll
    for (int row = 0; row < ScorePart::kRows * kLaneRows; ++row) {
      const int key = work_.first_key + ScorePart::row(row);
      const int first = schedule.first_query(key);
      visible[row] = {first - first_query - ScorePart::first_column(),
                      key < p_.op.keys ? schedule.end_query(key) - first : 0};
    }
    W::for_each(weights.tiles, d_scores.tiles,
                [&](float& weight, float& d_score, int row, int column) {
                  if (!visible[row].has(column)) weight = d_score = 0;
                });
  }
};

/// `d_k`, `d_v` or both.
template <int kHeadSize, bool kForKeys, bool kForValues>
class KeyBlock : public KeyOwner<kHeadSize, false> {
  using W = KeyOwner<kHeadSize, false>;
  using Backward = ops::AttentionBackward;

 public:
  using W::W;

  __device__ void run() {
    typename W::GradientPart d_k;
    typename W::GradientPart d_v;
    KeySchedule::Step step = W::work_.first;
    if (W::work_.steps > 0) {
      W::copy_own(W::own(), Backward::kK);
      if constexpr (kForKeys) W::copy_own(W::own_partner(), Backward::kV);
      W::copy_step(W::passing_partner(), Backward::kDO, step);
    }
    for (int left = W::work_.steps; left > 0; --left) {
      finish_copies();
      W::copy_step(W::passing(), Backward::kQ, step);
      const QueryStats stats = W::stats_of(step);
      typename W::ScorePart d_scores;
      if constexpr (kForKeys) d_scores = W::dots_of(W::own_partner(), W::passing_partner());
      W::keep(stats);
      finish_copies();
      auto weights = W::dots_of(W::own(), W::passing());
      W::differentiate(step, weights, d_scores);
      if constexpr (kForValues) W::Rows::mma_ab(d_v.tiles, weights.tiles, W::passing_partner());
      __syncthreads();
      step = W::p_.schedule.after(step, W::work_);
      if (left > 1) W::copy_step(W::passing_partner(), Backward::kDO, step);
      if constexpr (kForKeys) W::Rows::mma_ab(d_k.tiles, d_scores.tiles, W::passing());
    }
    if constexpr (kForKeys) W::store(Backward::kDK, d_k, W::p_.scale);
    if constexpr (kForValues) W::store(Backward::kDV, d_v, 1);
  }
};

/// `d_k` and `d_v`, and its keys' terms of `d_q`, which it adds atomically. A wide block halves
/// those additions and the queries' loads. It has a multiprocessor to itself, so no other block
/// hides its loads, and it starts them earlier.
template <int kHeadSize, bool kWide>
class SummingBlock : public KeyOwner<kHeadSize, true, kWide> {
  using W = KeyOwner<kHeadSize, true, kWide>;
  using Backward = ops::AttentionBackward;
  using Step = KeySchedule::Step;
  /// The probabilities and the scores' gradient have a row for each key.
  static constexpr int kStride = HeadRows<W::kStep>::kStride;

 public:
  static constexpr int kSharedBytes = W::kSharedBytes + 2 * W::kOwn * HeadRows<W::kStep>::kRowBytes;
  static_assert(kWide || kSharedBytes <= kBlockSharedBytes);
  using Sums = QuerySums<kHeadSize, kWide>;

  using W::W;

  __device__ void run() {
    typename W::GradientPart d_k;
    typename W::GradientPart d_v;
    Step step = W::work_.first;
    if (W::work_.steps > 0) {
      W::copy_own(W::own(), Backward::kK);
      W::copy_own(W::own_partner(), Backward::kV);
      W::copy_step(W::passing_partner(), Backward::kDO, step);
      W::copy_step(W::passing(), Backward::kQ, step);
      W::keep(W::stats_of(step));
    }
    int stage = 0;
    for (int left = W::work_.steps; left > 0; --left) {
      finish_copies();
      auto weights = W::dots_of(W::own(), W::passing(stage));
      auto d_scores = W::dots_of(W::own_partner(), W::passing_partner());
      W::differentiate(step, weights, d_scores);
      share(weights, shared_weights());
      share(d_scores, shared_d_scores());
      __syncthreads();
      const Step next = W::p_.schedule.after(step, W::work_);
      const QueryStats stats = left > 1 ? W::stats_of(next) : QueryStats{};
      if (kWide && left > 1) W::copy_step(W::passing(stage ^ 1), Backward::kQ, next);
      add_over_queries(d_v, shared_weights(), W::passing_partner());
      if constexpr (!kWide) add_over_queries(d_k, shared_d_scores(), W::passing());
      W::keep(stats);
      __syncthreads();
      if (left > 1) {
        W::copy_step(W::passing_partner(), Backward::kDO, next);
        if constexpr (!kWide) W::copy_step(W::passing(), Backward::kQ, next);
      }
      if constexpr (kWide) {
        add_over_queries(d_k, shared_d_scores(), W::passing(stage));
        stage ^= 1;
      }
      add_to_d_q(step);
      step = next;
    }
    W::store(Backward::kDK, d_k, W::p_.scale);
    W::store(Backward::kDV, d_v, 1);
  }

 private:
  __device__ static Bf16* shared_weights() {
    return reinterpret_cast<Bf16*>(W::passing_stats() + W::kStep);
  }
  __device__ static Bf16* shared_d_scores() { return shared_weights() + W::kOwn * kStride; }

  __device__ static void share(const typename W::ScorePart& part, Bf16* to) {
#pragma unroll
    for (int row = 0; row < W::ScorePart::kRows * kLaneRows; ++row)
      part.store(row, to + part.row(row) * kStride, 1, INT32_MAX);
  }

  __device__ static void add_over_queries(typename W::GradientPart& gradient, const Bf16* factors,
                                          const Bf16* rows) {
    gradient.template add_product<W::kStep>(
        [&](int key, int query) { return load_tile(factors + key * kStride + query, kStride); },
        rows, W::Rows::kStride);
  }

  __device__ void add_to_d_q(Step step) const {
    typename W::template Part<W::kStep, kHeadSize> d_q;
    d_q.template add_product<W::kOwn>(
        [](int query, int key) {
          return load_transposed_left_tile(shared_d_scores() + key * kStride + query, kStride);
        },
        W::own(), W::Rows::kStride);
    const ops::Attention& op = W::p_.op;
    const int64_t of_step =
        (int64_t{W::work_.sample} * Sums::steps(op) + step.tile) * op.heads + step.head;
    float* sums =
        W::p_.sums + Sums::offset_of(of_step * Sums::kRowTiles + d_q.first_row() / kTileSide,
                                     d_q.first_column() / kTileSide);
#pragma unroll
    for (int i = 0; i < d_q.kRows; ++i) {
#pragma unroll
      for (int j = 0; j < d_q.kColumns; ++j)
        add_atomically(sums + Sums::offset_of(i, j), d_q.tiles[i][j]);
    }
  }
};

}  // namespace accelbench::gpu
