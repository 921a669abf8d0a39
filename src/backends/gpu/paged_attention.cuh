#pragma once

// Attention of one token of each sequence to a paged KV cache, on any vendor's tensor cores. It is
// bound by reading the cache, so keys and values go straight to registers.
//
// Blocks:   one for each sequence, key/value head and split of the pages. All its threads first
//           apply RoPE, and the block that has the last page adds the new key and value to it.
// Warps:    four, which take pages in turn. A warp loads its next keys during `P · V`, and its next
//           values during `Q · Kᵀ`.
// Tiles:    the rows are the group's heads. A page is two tiles of keys, dealt so that a lane's
//           scores are of the eight keys whose values it loads at once.
// Shared:   the queries; then each warp's output, shift and denominator.
// Barriers: one after RoPE, and one before the warps' outputs are merged.

#include <numbers>

#include "backends/gpu/fragments.cuh"
#include "backends/gpu/head_rows.cuh"
#include "backends/gpu/kernels.hpp"
#include "backends/gpu/online_softmax.cuh"

namespace accelbench::gpu {

constexpr int kPagedWarps = 4;
constexpr int kPagedThreads = kPagedWarps * kWarpSize;
constexpr int kPageTokens = ops::PagedKv::kPageTokens;
static_assert(kPageTokens == kStepLength, "a row of a page of values is one step");

template <typename T>
struct PagedProblem {
  using PagedAttention = ops::PagedAttention;

  PagedProblem(const PagedAttention& of, const Call& call)
      : op(of),
        group_heads(static_cast<int>(of.heads_per_group())),
        scale(of.score_scale() * std::numbers::log2e_v<float>),
        merged(call.operand<T>(PagedAttention::kMerged)),
        rope_table(call.operand<float>(PagedAttention::kRopeTable)),
        lengths(call.operand<int32_t>(PagedAttention::kLengths)),
        page_table(call.operand<int32_t>(PagedAttention::kPageTable)),
        keys(call.operand<T>(PagedAttention::kKeys)),
        values(call.operand<T>(PagedAttention::kValues)),
        q(call.operand<T>(PagedAttention::kQ)),
        o(call.operand<T>(PagedAttention::kO)) {}

  /// The parts' outputs then go to the workspace, to be merged.
  void split(const SplitAttention& parts, const Call& call) {
    splits = parts.splits;
    o = reinterpret_cast<T*>(call.workspace);
    lse = reinterpret_cast<float*>(lses_in(parts, call));
  }

  PagedAttention op;
  int group_heads;
  float scale;  // to base 2
  const T* merged;
  const float* rope_table;
  const int32_t* lengths;
  const int32_t* page_table;
  T* keys;
  T* values;
  T* q;
  T* o;
  int splits = 1;
  /// Of each split, if there are several.
  float* lse = nullptr;
};

/// One sequence's key/value head, and the heads that share it.
template <typename T>
class HeadGroup {
 public:
  __device__ HeadGroup(const PagedProblem<T>& p, int index)
      : p_(p),
        sequence_(index / static_cast<int>(p.op.cache.kv_heads)),
        kv_head_(index % static_cast<int>(p.op.cache.kv_heads)) {}

  __device__ int size() const { return static_cast<int>(p_.op.cache.head_size); }
  __device__ int position() const { return p_.op.position_of(p_.lengths[sequence_]); }
  /// Where this head's part of one of the sequence's pages starts.
  __device__ int64_t start_of(int page) const {
    return p_.op.cache.first_of(p_.page_table[sequence_ * p_.op.cache.pages_each + page], kv_head_);
  }
  /// Among the rows of `q` and `o`.
  __device__ int64_t first_head() const {
    return sequence_ * p_.op.heads + kv_head_ * p_.group_heads;
  }

  /// By a warp, into the L2 cache.
  __device__ void prefetch_page(int page) const {
    constexpr int kAtOnce = 32;
    const int64_t start = start_of(page);
#pragma unroll 1
    for (int i = lane() * kAtOnce; i < kPageTokens * size(); i += kWarpSize * kAtOnce) {
      prefetch(p_.keys + start + i);
      prefetch(p_.values + start + i);
    }
  }

  /// The block calls `keep(head, column, packet)` for each packet of the queries, after RoPE. If it
  /// `appends`, it writes them, and the key and the value into the `page` that starts there.
  template <int kWidth, typename Keep>
  __device__ void begin(int position, int64_t page, bool appends, Keep keep) const {
    using P = Packet<T, kWidth>;
    const ops::PagedKv& cache = p_.op.cache;
    const int half = size() / 2;
    const int packets = half / kWidth;
    const int items = (p_.group_heads + (appends ? 2 : 0)) * packets;
#pragma unroll 1
    for (auto item = static_cast<int>(threadIdx.x); item < items; item += kPagedThreads) {
      const int head = item / packets;
      const int first = (item - head * packets) * kWidth;
      const int of_kv = head - p_.group_heads;
      const int64_t in_merged = of_kv < 0 ? kv_head_ * p_.group_heads + head
                                          : p_.op.heads + of_kv * cache.kv_heads + kv_head_;
      const T* from = p_.merged + sequence_ * p_.op.merged_cols() + in_merged * size() + first;
      const P given[2] = {*reinterpret_cast<const P*>(from),
                          *reinterpret_cast<const P*>(from + half)};
      const auto angles = *reinterpret_cast<const Packet<float, 2 * kWidth>*>(
          p_.rope_table + int64_t{position} * size() + 2 * first);
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        const int column = first + side * half;
        const P turned = P::of([&](int i) {
          const float sine = side == 0 ? -angles[2 * i + 1] : angles[2 * i + 1];
          return given[side][i] * angles[2 * i] + given[1 - side][i] * sine;
        });
        if (of_kv < 0) keep(head, column, turned);
        if (of_kv < 0 && appends)
          *reinterpret_cast<P*>(p_.q + (first_head() + head) * size() + column) = turned;
        if (of_kv == 0)
          *reinterpret_cast<P*>(p_.keys + page + cache.key_at(position, column)) = turned;
        if (of_kv != 1) continue;
#pragma unroll
        for (int i = 0; i < kWidth; ++i)
          p_.values[page + cache.value_at(position, column + i)] = T(given[side][i]);
      }
    }
  }

 private:
  const PagedProblem<T>& p_;
  int sequence_;
  int kv_head_;
};

/// A thread's share of RoPE and of the merge. At batch 1 their instructions are most of the time.
using Four = Packet<Bf16, 4>;

template <int kHeadSize>
struct PagedShared {
  /// The padding spreads rows over the banks.
  alignas(16) Bf16 queries[kTileSide][kHeadSize + kStepLength];
  float shifts[kPagedWarps][kTileSide];
  float denominators[kPagedWarps][kTileSide];
  alignas(16) float outputs[kTileSide][kPagedWarps][kHeadSize];

  /// What a group of so many heads uses.
  static int bytes(int64_t heads) {
    return static_cast<int>(sizeof(PagedShared) - (kTileSide - heads) * sizeof outputs[0]);
  }
};

/// The first `kPagedThreads` of a block, which meet at `Sync{}()`. Heads are padded to `kHeadSize`:
/// the queries with zeros, and the cache with its own elements.
template <int kHeadSize, typename Sync>
class PagedBlock {
  static constexpr int kSteps = kHeadSize / kStepLength;
  static constexpr int kHeadTiles = kHeadSize / kTileSide;
  static constexpr int kWidth = kPacketWidth<Bf16>;
  using Scores = TileAccumulator[2];

 public:
  using Shared = PagedShared<kHeadSize>;

  /// It takes a `split` of that `group`'s pages.
  __device__ PagedBlock(const PagedProblem<Bf16>& p, Shared& shared, const HeadGroup<Bf16>& group,
                        int split)
      : p_(p),
        shared_(shared),
        group_(group),
        split_(split),
        position_(group.position()),
        first_key_(p.op.first_key(position_)) {}

  __device__ static int warp() { return static_cast<int>(threadIdx.x) / kWarpSize; }
  __device__ int first_page() const { return first_key_ / kPageTokens; }
  __device__ int last_page() const { return position_ / kPageTokens; }

  /// It reads `merged`, and uses shared memory, only after `await_token()`.
  template <typename Await>
  __device__ void run(Await await_token) {
    const int turns = p_.splits * kPagedWarps;
    int page = first_page() + split_ * kPagedWarps + warp();
    const int64_t last_start = group_.start_of(last_page());
    if (page < last_page()) load_page(group_.start_of(page));
    await_token();
    group_.template begin<Four::kSize>(
        position_, last_start, (last_page() - first_page()) % turns / kPagedWarps == split_,
        [&](int head, int column, Four packet) {
          *reinterpret_cast<Four*>(&shared_.queries[head][column]) = packet;
        });
    Sync{}();
    // It has only now got the new key and value.
    if (page == last_page()) load_page(last_start);

#pragma unroll 1
    for (; page <= last_page(); page += turns) {
      const bool has_next = page + turns <= last_page();
      const int64_t next = group_.start_of(has_next ? page + turns : page);
      Scores scores = {};
      multiply_keys(scores);
      if (has_next) load_keys(p_.keys + next);
      if (page == first_page() || page == last_page()) mask(scores, page);
      softmax_.exponentiate(scores, p_.scale, output_);
      multiply_values(scores);
      if (has_next) load_values(p_.values + next);
    }
    publish();
    Sync{}();
    merge();
  }

 private:
  __device__ void load_keys(const Bf16* page) {
#pragma unroll
    for (int i = 0; i < 2 * kLaneRows; ++i) {
      const int tile = i / kLaneRows;
      const Bf16* key = page + element_in_step(tile, tile_row(i % kLaneRows)) * group_.size();
#pragma unroll
      for (int step = 0; step < kSteps; ++step)
        keys_[step].rows[tile][i % kLaneRows] =
            streamed(key + min(column_in(step), group_.size() - kWidth));
    }
  }

  __device__ void load_values(const Bf16* page) {
#pragma unroll
    for (int i = 0; i < kHeadTiles * kLaneRows; ++i) {
      const int column = i / kLaneRows * kTileSide + tile_row(i % kLaneRows);
      values_.rows[i / kLaneRows][i % kLaneRows] =
          streamed(page + min(column, group_.size() - 1) * kPageTokens + column_in(0));
    }
  }

  __device__ static Packet<Bf16> packet_at(const Bf16* from) {
    return *reinterpret_cast<const Packet<Bf16>*>(from);
  }
  /// A step reads the KV cache once.
  __device__ static Packet<Bf16> streamed(const Bf16* from) {
    const uint4 words = load_once(reinterpret_cast<const std::byte*>(from));
    return {{words.x, words.y, words.z, words.w}};
  }
  __device__ static int column_in(int step) { return step * kStepLength + part_of_row() * kWidth; }

  __device__ void load_page(int64_t start) {
    load_keys(p_.keys + start);
    load_values(p_.values + start);
  }

  __device__ void multiply_keys(Scores& scores) const {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      Fragments<1> queries;
#pragma unroll
      for (int row = 0; row < kLaneRows; ++row) {
        if (tile_row(row) < p_.group_heads && column_in(step) < group_.size())
          queries.rows[0][row] = packet_at(&shared_.queries[tile_row(row)][column_in(step)]);
      }
#pragma unroll
      for (int i = 0; i < 4; ++i)
        mma(scores[i % 2], queries.tile(0, i / 2), keys_[step].tile(i % 2, i / 2));
    }
  }

  /// Values past the end may be NaN, which no weight would hide.
  __device__ void mask(Scores& scores, int page) {
    const int first = page * kPageTokens + column_in(0);
#pragma unroll
    for (int i = 0; i < 2 * kTileValues; ++i) {
      const int key = first + element_in_packet(i / kTileValues, i % kTileValues);
      if (key < first_key_ || key > position_)
        scores[i / kTileValues].values[i % kTileValues] = -INFINITY;
    }
#pragma unroll
    for (int word = 0; word < kWidth / 2; ++word) {
      const int left = position_ + 1 - first - 2 * word;
      const uint32_t kept = left >= 2 ? ~0U : left == 1 ? 0xFFFFU : 0U;
#pragma unroll
      for (int i = 0; i < kHeadTiles * kLaneRows; ++i)
        values_.rows[i / kLaneRows][i % kLaneRows].stored[word] &= kept;
    }
  }

  __device__ void multiply_values(const Scores& weights) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Tile left = rounded(weights[half]);
#pragma unroll
      for (int tile = 0; tile < kHeadTiles; ++tile)
        mma(output_[tile], left, values_.tile(tile, half));
    }
  }

  __device__ void publish() const {
#pragma unroll
    for (int row = 0; row < kLaneRows; ++row) {
      const float denominator = softmax_.denominator(row);
      const int head = tile_row(row);
      if (head >= p_.group_heads) continue;
#pragma unroll
      for (int i = 0; i < kHeadTiles * kTileValues; ++i) {
        const int value = i % kTileValues;
        if (lane_row_of(value) == row)
          shared_.outputs[head][warp()][i / kTileValues * kTileSide + tile_column(value)] =
              output_[i / kTileValues].values[value];
      }
      if (part_of_row() != 0) continue;
      shared_.shifts[warp()][head] = softmax_.shift(row);
      shared_.denominators[warp()][head] = denominator;
    }
  }

  /// A split that has no page gives zeros, with an LSE of minus infinity.
  __device__ void merge() const {
    const int64_t first = split_ * p_.op.cache.sequences * p_.op.heads + group_.first_head();
    constexpr int kPackets = kHeadSize / Four::kSize;
#pragma unroll 1
    for (auto item = static_cast<int>(threadIdx.x); item < p_.group_heads * kPackets;
         item += kPagedThreads) {
      const int head = item / kPackets;
      const int column = item % kPackets * Four::kSize;
      if (column >= group_.size()) continue;
      float shift = -INFINITY;
      for (const auto& of_warp : shared_.shifts) shift = fmaxf(shift, of_warp[head]);
      float sums[Four::kSize] = {};
      float denominator = 0;
#pragma unroll
      for (int each = 0; each < kPagedWarps; ++each) {
        const float weight = power_of_two(shared_.shifts[each][head] - shift);
        const auto part =
            *reinterpret_cast<const Packet<float>*>(&shared_.outputs[head][each][column]);
#pragma unroll
        for (int i = 0; i < Four::kSize; ++i) sums[i] += weight * part[i];
        denominator += weight * shared_.denominators[each][head];
      }
      const float factor = denominator == 0 ? 0 : __fdividef(1, denominator);
      *reinterpret_cast<Four*>(p_.o + (first + head) * group_.size() + column) =
          Four::of([&](int i) { return sums[i] * factor; });
      if (p_.lse != nullptr && column == 0)
        p_.lse[first + head] = shift * std::numbers::ln2_v<float> + logf(denominator);
    }
  }

  const PagedProblem<Bf16>& p_;
  Shared& shared_;
  HeadGroup<Bf16> group_;
  int split_;
  int position_;
  int first_key_;
  Fragments<2> keys_[kSteps];
  Fragments<kHeadTiles> values_;
  OnlineSoftmax softmax_;
  TileAccumulator output_[kHeadTiles] = {};
};

}  // namespace accelbench::gpu
