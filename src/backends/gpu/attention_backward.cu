// Flash attention, backward, on any vendor's tensor cores.
// Blocks of queries and blocks of keys both recompute the scores, so results repeat bit for
// bit. Or those of the keys do it all, and add to `d_q` with atomics.

#include "backends/gpu/kernels.hpp"
#include "backends/gpu/key_blocks.cuh"
#include "backends/gpu/reduce.cuh"

namespace accelbench::gpu {
namespace {

constexpr int kBackwardWarps = 4;
/// Above this, registers cannot hold a step's `d_q` beside `d_k` and `d_v`.
constexpr int kWidestByAtomics = 128;
/// Registers and shared memory allow about so many on a multiprocessor, or one wide block.
constexpr int kBackwardBlocksAtOnce = 2;
using WideBlock = SummingBlock<kWidestByAtomics, true>;

/// A warp for each query and head. It also clears so many packets of the sums.
__global__ void gather_stats(BackwardProblem p, int64_t sum_packets) {
  pdl_wait_and_trigger();
  for (int64_t i = global_thread(); i < sum_packets; i += int64_t{gridDim.x} * blockDim.x)
    reinterpret_cast<Packet<float>*>(p.sums)[i] = {};
  const ops::Attention& op = p.op;
  const int64_t row = global_thread() / kWarpSize;
  if (row >= op.batch * op.queries * op.heads) return;
  using Pack = Packet<Bf16>;
  float delta = 0;
  for (int column = lane() * Pack::kSize; column < p.head_size();
       column += kWarpSize * Pack::kSize) {
    const int64_t at = row * op.head_size + column;
    const Pack o = *reinterpret_cast<const Pack*>(p.at.as<Bf16>(ops::AttentionBackward::kO) + at);
    const Pack d_o =
        *reinterpret_cast<const Pack*>(p.at.as<Bf16>(ops::AttentionBackward::kDO) + at);
#pragma unroll
    for (int i = 0; i < Pack::kSize; ++i) delta += o[i] * d_o[i];
  }
  delta = warp_sum(delta);
  if (lane() != 0) return;
  const int64_t query = row / op.heads % op.queries;
  const int64_t at = op.lse_offset(row / op.heads / op.queries, query, row % op.heads);
  p.stats[at] = {p.at.as<float>(ops::AttentionBackward::kLse)[at] * std::numbers::log2e_v<float>,
                 delta};
}

template <typename B>
__global__ void __launch_bounds__(B::kThreads) flash_attention_backward(BackwardProblem problem) {
  pdl_wait_and_trigger();
  B(problem).run();
}

/// A warp for each row of tiles.
template <typename B>
__global__ void round_query_sums(BackwardProblem p) {
  pdl_wait_and_trigger();
  using Sums = typename B::Sums;
  const int64_t index = global_thread() / kWarpSize;
  if (index >= Sums::tile_rows(p.op)) return;
  TileAccumulator d_q[Sums::kColumnTiles];
#pragma unroll
  for (int j = 0; j < Sums::kColumnTiles * kTileValues; ++j)
    d_q[j / kTileValues].values[j % kTileValues] =
        p.sums[Sums::offset_of(index, j / kTileValues) + place_in_sums(j % kTileValues)];
  const int64_t head = index / Sums::kRowTiles % p.op.heads;
  const int64_t step = index / Sums::kRowTiles / p.op.heads;
  const int64_t first =
      step % Sums::steps(p.op) * Sums::kStep + index % Sums::kRowTiles * kTileSide;
#pragma unroll
  for (int row = 0; row < kLaneRows; ++row) {
    if (first + tile_row(row) >= p.op.queries) continue;
    B::Rows::store(p.at.as<Bf16>(ops::AttentionBackward::kDQ) +
                       p.op.query_offset(step / Sums::steps(p.op), first + tile_row(row), head),
                   d_q, row, p.scale, p.head_size());
  }
}

/// `parts` is [split][`d_k`, `d_v`][`packets`].
__global__ void add_key_splits(const Packet<Bf16>* parts, int splits, int64_t packets,
                               Packet<Bf16>* d_k, Packet<Bf16>* d_v) {
  pdl_wait_and_trigger();
  using Pack = Packet<Bf16>;
  const int64_t index = global_thread();
  if (index >= 2 * packets) return;
  float sums[Pack::kSize] = {};
#pragma unroll 4
  for (int split = 0; split < splits; ++split) {
    const Pack part = parts[2 * packets * split + index];
#pragma unroll
    for (int i = 0; i < Pack::kSize; ++i) sums[i] += part[i];
  }
  (index < packets ? d_k[index] : d_v[index - packets]) = Pack::of([&](int i) { return sums[i]; });
}

template <typename B>
void launch_backward_blocks(const Queue& queue, const BackwardProblem& problem) {
  launch_with_shared(queue, flash_attention_backward<B>, B::count(problem), B::kThreads,
                     B::kSharedBytes, problem);
}

template <int kHeadSize, bool kWide>
void launch_gradients(std::type_identity<SummingBlock<kHeadSize, kWide>> /*block*/,
                      const Queue& queue, const BackwardProblem& problem) {
  using B = SummingBlock<kHeadSize, kWide>;
  launch_backward_blocks<B>(queue, problem);
  launch(queue, round_query_sums<B>,
         ceil_div<int64_t>(B::Sums::tile_rows(problem.op), kBackwardWarps),
         kBackwardWarps * kWarpSize, problem);
}

template <int kHeadSize>
void launch_gradients(std::type_identity<QueryBlock<kHeadSize>> /*block*/, const Queue& queue,
                      const BackwardProblem& problem) {
  launch_backward_blocks<QueryBlock<kHeadSize>>(queue, problem);
  constexpr int kAccumulatorRegisters = 128;
  if constexpr (2 * HeadRows<kHeadSize>::kTiles * kTileValues <= kAccumulatorRegisters) {
    launch_backward_blocks<KeyBlock<kHeadSize, true, true>>(queue, problem);
  } else {
    launch_backward_blocks<KeyBlock<kHeadSize, true, false>>(queue, problem);
    launch_backward_blocks<KeyBlock<kHeadSize, false, true>>(queue, problem);
  }
}

/// Calls `use` with the `std::type_identity` of the block that finds `d_q`.
template <typename Use>
void with_block(const DividedBackward& divided, Use use) {
  if (divided.is_wide) return use(std::type_identity<WideBlock>{});
  with_padded_head(divided.op.forward.head_size, [&](auto size) {
    if constexpr (size() <= kWidestByAtomics) {
      if (divided.by_atomics) return use(std::type_identity<SummingBlock<size(), false>>{});
    }
    use(std::type_identity<QueryBlock<size()>>{});
  });
}

/// The bytes of each part of the workspace, in order.
struct BackwardBytes {
  int64_t stats;
  int64_t sums = 0;
  int64_t splits;

  explicit BackwardBytes(const DividedBackward& divided) {
    const ops::Attention& op = divided.op.forward;
    constexpr int64_t kCacheLine = 128;
    stats = round_up(op.lse_offset(op.batch, 0, 0) * int64_t{sizeof(QueryStats)}, kCacheLine);
    splits = divided.splits == 1
                 ? 0
                 : 2 * op.key_offset(op.batch, 0, 0) * divided.splits * size_of(op.dtype);
    with_block(divided, [&]<typename B>(std::type_identity<B>) {
      if constexpr (requires { typename B::Sums; })
        sums = B::Sums::offset_of(B::Sums::tile_rows(op), 0) * size_of(DType::fp32);
    });
  }
};

}  // namespace

std::vector<DividedBackward> divisions_of(const ops::AttentionBackward& backward,
                                          const Card& card) {
  const ops::Attention& op = backward.forward;
  if (!has_flash_attention(op)) return {{backward}};
  std::vector<DividedBackward> all;
  with_padded_head(op.head_size, [&](auto size) {
    using B = BackwardBlock<size()>;
    // The splits are added up whole, so they cannot have a KV cache's gaps.
    const int room = op.kv_rows() == op.keys ? card.multiprocessors : 0;
    for (int each = kBackwardBlocksAtOnce; each >= 0; --each) {
      const int splits = KeySchedule::most_splits(op, B::kOwn, B::kStep, each * room);
      if (all.empty() || splits < all.back().splits) all.push_back({backward, splits});
    }
    const bool has_wide =
        size() == kWidestByAtomics && WideBlock::kSharedBytes <= card.block_shared_bytes;
    const int wide_splits = KeySchedule::most_splits(op, WideBlock::kOwn, WideBlock::kStep, room);
    // Each has sums of its own, so there is only one once they are large.
    const bool is_large =
        op.batch * op.kv_heads * op.keys >= int64_t{card.multiprocessors} * WideBlock::kOwn;
    if (size() <= kWidestByAtomics && !(has_wide && is_large))
      all.push_back({.op = backward, .splits = all.front().splits, .by_atomics = true});
    if (has_wide)
      all.push_back({.op = backward, .splits = wide_splits, .by_atomics = true, .is_wide = true});
  });
  return all;
}

int64_t workspace_bytes(const DividedBackward& divided, int /*multiprocessors*/) {
  const BackwardBytes bytes(divided);
  return bytes.stats + bytes.sums + bytes.splits;
}

void enqueue(const DividedBackward& divided, const Call& call) {
  using Backward = ops::AttentionBackward;
  using Pack = Packet<Bf16>;
  const ops::Attention& op = divided.op.forward;
  if (!has_flash_attention(op)) return enqueue_plain(divided.op, call);
  const BackwardBytes bytes(divided);
  const int64_t of_keys = op.key_offset(op.batch, 0, 0);
  std::byte* const parts = call.workspace + bytes.stats + bytes.sums;
  ops::ElementAccess at = call.elements();
  if (divided.splits > 1) {
    at.operands[Backward::kDK] = parts;
    at.operands[Backward::kDV] = parts + of_keys * size_of(op.dtype);
  }
  constexpr int kThreads = kBackwardWarps * kWarpSize;
  const int blocks_at_once = divided.is_wide ? 1 : kBackwardBlocksAtOnce;
  with_block(divided, [&]<typename B>(std::type_identity<B> block) {
    // The sums stay in the cache only if few heads run at once. Otherwise all do, longest first.
    const KeySchedule schedule(op, {.block_keys = B::kOwn,
                                    .step_queries = B::kStep,
                                    .splits = divided.splits,
                                    .wave = blocks_at_once * call.queue.multiprocessors,
                                    .waves_at_once = divided.by_atomics ? 4 : INT32_MAX});
    const BackwardProblem problem{op,
                                  at,
                                  reinterpret_cast<QueryStats*>(call.workspace),
                                  reinterpret_cast<float*>(call.workspace + bytes.stats),
                                  schedule,
                                  2 * of_keys,
                                  static_cast<float>(op.score_scale())};
    launch(call.queue, gather_stats,
           ceil_div<int64_t>(op.batch * op.queries * op.heads, kBackwardWarps), kThreads, problem,
           bytes.sums / int64_t{sizeof(Packet<float>)});
    launch_gradients(block, call.queue, problem);
  });
  if (divided.splits == 1) return;
  launch(call.queue, add_key_splits, ceil_div<int64_t>(2 * of_keys / Pack::kSize, kThreads),
         kThreads, reinterpret_cast<const Pack*>(parts), divided.splits, of_keys / Pack::kSize,
         call.operand<Pack>(Backward::kDK), call.operand<Pack>(Backward::kDV));
}

}  // namespace accelbench::gpu
