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

#include <algorithm>
#include <numbers>

#include "backends/gpu/fragments.cuh"
#include "backends/gpu/head_rows.cuh"
#include "backends/gpu/kernels.hpp"
#include "backends/gpu/online_softmax.cuh"
#include "backends/gpu/reduce.cuh"

namespace accelbench::gpu {
namespace {

using ops::PagedAttention;

constexpr int kPagedWarps = 4;
constexpr int kPagedThreads = kPagedWarps * kWarpSize;
constexpr int kPageTokens = ops::PagedKv::kPageTokens;
static_assert(kPageTokens == kStepLength, "a row of a page of values is one step");

template <typename T>
struct PagedProblem {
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

  /// The block calls `keep(head, column, packet)` for each packet of the queries, after RoPE. If it
  /// `appends`, it writes them, the key and the value.
  template <int kWidth, typename Keep>
  __device__ void begin(int position, bool appends, Keep keep) const {
    using P = Packet<T, kWidth>;
    const ops::PagedKv& cache = p_.op.cache;
    const int half = size() / 2;
    const int packets = half / kWidth;
    const int64_t page = start_of(position / kPageTokens);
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

/// Heads are padded to `kHeadSize`: the queries with zeros, and the cache with its own elements.
template <int kHeadSize>
class PagedBlock {
  static constexpr int kSteps = kHeadSize / kStepLength;
  static constexpr int kHeadTiles = kHeadSize / kTileSide;
  static constexpr int kWidth = kPacketWidth<Bf16>;
  using Scores = TileAccumulator[2];
  /// A thread's share of RoPE and of the merge. At batch 1 their instructions are most of the time.
  using Four = Packet<Bf16, 4>;

 public:
  struct Shared {
    /// The padding spreads rows over the banks.
    alignas(16) Bf16 queries[kTileSide][kHeadSize + kStepLength];
    alignas(16) float outputs[kPagedWarps][kTileSide][kHeadSize];
    float shifts[kPagedWarps][kTileSide];
    float denominators[kPagedWarps][kTileSide];
  };

  __device__ PagedBlock(const PagedProblem<Bf16>& p, Shared& shared)
      : p_(p), shared_(shared), group_(p, static_cast<int>(blockIdx.x) / p.splits) {}

  __device__ void run() {
    const int turn = split() * kPagedWarps + warp();
    const int turns = p_.splits * kPagedWarps;
    prefetch_page(turn);
    pdl_wait_and_trigger();
    position_ = group_.position();
    first_key_ = p_.op.first_key(position_);
    const int first_page = first_key_ / kPageTokens;
    const int last_page = position_ / kPageTokens;
    int page = first_page + turn;
    const auto load_first_page = [&] {
      const int64_t start = group_.start_of(page);
      load_keys(start);
      load_values(start);
    };
    if (page < last_page) load_first_page();
    group_.template begin<Four::kSize>(
        position_, (last_page - first_page) % turns / kPagedWarps == split(),
        [&](int head, int column, Four packet) {
          *reinterpret_cast<Four*>(&shared_.queries[head][column]) = packet;
        });
    __syncthreads();
    // It has only now got the new key and value.
    if (page == last_page) load_first_page();

#pragma unroll 1
    for (; page <= last_page; page += turns) {
      const bool has_next = page + turns <= last_page;
      const int64_t next = group_.start_of(has_next ? page + turns : page);
      Scores scores = {};
      multiply_keys(scores);
      if (has_next) load_keys(next);
      if (page == first_page || page == last_page) mask(scores, page);
      softmax_.exponentiate(scores, p_.scale, output_);
      multiply_values(scores);
      if (has_next) load_values(next);
    }
    publish();
    __syncthreads();
    merge();
  }

 private:
  __device__ int split() const { return static_cast<int>(blockIdx.x) % p_.splits; }
  __device__ static int warp() { return static_cast<int>(threadIdx.x) / kWarpSize; }

  /// The lengths are not known yet, but the page table is a constant.
  __device__ void prefetch_page(int page) const {
    constexpr int kAtOnce = 32;
    if (p_.op.window > 0 || page >= p_.op.cache.pages_each) return;
    const int64_t start = group_.start_of(page);
#pragma unroll 1
    for (int i = lane() * kAtOnce; i < kPageTokens * group_.size(); i += kWarpSize * kAtOnce) {
      prefetch(p_.keys + start + i);
      prefetch(p_.values + start + i);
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

  __device__ void load_keys(int64_t start) {
#pragma unroll
    for (int i = 0; i < 2 * kLaneRows; ++i) {
      const int tile = i / kLaneRows;
      const Bf16* key =
          p_.keys + start + element_in_step(tile, tile_row(i % kLaneRows)) * group_.size();
#pragma unroll
      for (int step = 0; step < kSteps; ++step)
        keys_[step].rows[tile][i % kLaneRows] =
            streamed(key + min(column_in(step), group_.size() - kWidth));
    }
  }

  __device__ void load_values(int64_t start) {
#pragma unroll
    for (int i = 0; i < kHeadTiles * kLaneRows; ++i) {
      const int column = i / kLaneRows * kTileSide + tile_row(i % kLaneRows);
      values_.rows[i / kLaneRows][i % kLaneRows] =
          streamed(p_.values + start + min(column, group_.size() - 1) * kPageTokens + column_in(0));
    }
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
          shared_.outputs[warp()][head][i / kTileValues * kTileSide + tile_column(value)] =
              output_[i / kTileValues].values[value];
      }
      if (part_of_row() != 0) continue;
      shared_.shifts[warp()][head] = softmax_.shift(row);
      shared_.denominators[warp()][head] = denominator;
    }
  }

  /// A split that has no page gives zeros, with an LSE of minus infinity.
  __device__ void merge() const {
    const int64_t first = split() * p_.op.cache.sequences * p_.op.heads + group_.first_head();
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
            *reinterpret_cast<const Packet<float>*>(&shared_.outputs[each][head][column]);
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
  int position_ = 0;
  int first_key_ = 0;
  Fragments<2> keys_[kSteps];
  Fragments<kHeadTiles> values_;
  OnlineSoftmax softmax_;
  TileAccumulator output_[kHeadTiles] = {};
};

template <int kHeadSize>
__global__ void __launch_bounds__(kPagedThreads)
    paged_attention(GRID_CONSTANT PagedProblem<Bf16> problem) {
  __shared__ typename PagedBlock<kHeadSize>::Shared shared;
  PagedBlock<kHeadSize>(problem, shared).run();
}

/// For any type and size. A warp takes a head, and one key at a time.
template <typename T>
__global__ void __launch_bounds__(kPagedThreads)
    plain_paged_attention(GRID_CONSTANT PagedProblem<T> p) {
  constexpr int kOwn = PagedAttention::kLargestHead / kWarpSize;
  pdl_wait_and_trigger();
  const HeadGroup<T> group(p, static_cast<int>(blockIdx.x));
  const int position = group.position();
  group.template begin<1>(position, true, [](int /*head*/, int /*column*/, auto /*packet*/) {});
  __syncthreads();
  const auto for_columns = [&](auto use) {
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      if (const int column = lane() + i * kWarpSize; column < group.size()) use(i, column);
    }
  };
  for (int head = static_cast<int>(threadIdx.x) / kWarpSize; head < p.group_heads;
       head += kPagedWarps) {
    const int64_t row = (group.first_head() + head) * group.size();
    float output[kOwn] = {};
    float shift = -INFINITY;
    float denominator = 0;
    for (int key = p.op.first_key(position); key <= position; ++key) {
      const int64_t page = group.start_of(key / kPageTokens);
      float score = 0;
      for_columns([&](int /*i*/, int column) {
        score += static_cast<float>(p.q[row + column]) *
                 static_cast<float>(p.keys[page + p.op.cache.key_at(key, column)]);
      });
      score = p.scale * warp_sum(score);
      const float correction = power_of_two(shift - fmaxf(shift, score));
      shift = fmaxf(shift, score);
      const float weight = power_of_two(score - shift);
      denominator = denominator * correction + weight;
      for_columns([&](int i, int column) {
        output[i] = output[i] * correction +
                    weight * static_cast<float>(p.values[page + p.op.cache.value_at(key, column)]);
      });
    }
    for_columns([&](int i, int column) { p.o[row + column] = T(output[i] / denominator); });
  }
}

/// Each split's output is that of an attention with one query.
SplitAttention as_split(const PagedSplits& split) {
  const ops::PagedKv& cache = split.op.cache;
  return {{.batch = cache.sequences,
           .queries = 1,
           .heads = split.op.heads,
           .head_size = cache.head_size},
          split.splits};
}

}  // namespace

void enqueue(const PagedAttention& op, const Call& call) {
  with_packet(op.kName, op.cache.dtype, 1, [&]<typename T, int kWidth>(Packet<T, kWidth>) {
    launch(call.queue, plain_paged_attention<T>, op.cache.sequences * op.cache.kv_heads,
           kPagedThreads, PagedProblem<T>(op, call));
  });
}

std::vector<PagedSplits> page_splits(const PagedAttention& op, int multiprocessors) {
  const ops::PagedKv& cache = op.cache;
  std::vector<PagedSplits> all;
  if (cache.dtype != DType::bf16 || cache.head_size > 128 || op.heads_per_group() > kTileSide)
    return all;
  const int64_t pages =
      op.window > 0 ? std::min(cache.pages_each, op.window / kPageTokens + 2) : cache.pages_each;
  const int64_t most = std::min<int64_t>(ceil_div<int64_t>(pages, kPagedWarps), kMostKeySplits);
  // Of the multiprocessors, in quarters.
  for (const int64_t blocks : {8, 0, 1, 4, 16, 32}) {
    const auto splits = static_cast<int>(std::clamp<int64_t>(
        blocks * multiprocessors / (4 * cache.sequences * cache.kv_heads), 1, most));
    if (std::ranges::count(all, splits, &PagedSplits::splits) == 0) all.push_back({op, splits});
  }
  return all;
}

int64_t workspace_bytes(const PagedSplits& split, int multiprocessors) {
  return split.splits > 1 ? workspace_bytes(as_split(split), multiprocessors) : 0;
}

void enqueue(const PagedSplits& split, const Call& call) {
  const ops::PagedKv& cache = split.op.cache;
  PagedProblem<Bf16> problem(split.op, call);
  problem.splits = split.splits;
  if (split.splits > 1) {
    problem.o = reinterpret_cast<Bf16*>(call.workspace);
    problem.lse = reinterpret_cast<float*>(lses_in(as_split(split), call));
  }
  launch(call.queue, cache.head_size <= 64 ? paged_attention<64> : paged_attention<128>,
         cache.sequences * cache.kv_heads * split.splits, kPagedThreads, problem);
  if (split.splits > 1) enqueue_merge(as_split(split), call, call.operands[PagedAttention::kO]);
}

}  // namespace accelbench::gpu
