#pragma once

// Flash attention, forward, at sizes that take many waves. A block takes tiles in turn, and its
// pipelines never drain: a tile's first `Q · Kᵀ` is issued with the last `P · V` of the one before,
// and one warp group's epilogue runs beside the other's MMAs.
//
// Warps:    two consumer warp groups under `PingPong`, and the producer's, which gives them its
//           registers.
// Tiles:    as in attention.cu, with no splits, and Q in registers. The blocks of a cluster take
//           neighbouring tiles of the same heads, and get their keys by multicast.
// Shared:   [Q | `stages` of V | `stages` of K]. Once a tile's Q is in registers, the output of the
//           tile before is staged in its place.
// Barriers: a pipeline's for each of Q, K and V; named barriers 2 and 3 for `PingPong`.

#include "backends/cuda/gpu_tiles.cuh"
#include "backends/cuda/sm90/attention/query_tile.cuh"
#include "backends/cuda/sm90/ptx/multicast.cuh"

namespace accelbench::sm90 {

struct PersistentState {
  /// It takes several divisions, so the producer works it out, and it comes with the tile's Q.
  struct Tile {
    AttentionTarget target;
    int first_query;
    int steps;
  } tiles[2];
  PipelineBarriers<1> q;
  PipelineBarriers<kMostAttentionStages> k;
  PipelineBarriers<kMostAttentionStages> v;
  /// The epilogue's, which it uses only under split-K.
  ReductionBarriers reduction;
};
static_assert(sizeof(PersistentState) <= kBarrierBytes);

template <AttentionShape kShape>
class PersistentBlock {
  static constexpr int kKeys = kShape.keys_per_step;
  static constexpr int kConsumerWarps = 2 * kWarpsPerGroup;
  using Registers = RegisterTransfer<kShape.consumer_registers()>;
  using Epilogue = AttentionEpilogue<kShape>;
  using QTile = typename Epilogue::QTile;
  using KeyTile = SharedTile<Bf16, kKeys, kShape.head_size>;
  using Pipeline = PipelineBarriers<kMostAttentionStages>;
  using Turn = PingPong<true>;
  static_assert(kShape.rows == 2 * kMmaRows && kShape.value_columns() == kShape.head_size);

 public:
  __device__ PersistentBlock(const AttentionMaps& maps, const AttentionProblem& p,
                             const QuerySchedule& schedule, PersistentState& shared)
      : maps_(maps),
        p_(p),
        schedule_(schedule),
        shared_(uniform_reference(shared)),
        queries_{tile_memory()},
        cluster_(schedule.multicast) {}

  __device__ void run() {
    if (threadIdx.x == kConsumerWarps * kWarpSize) {
      for (const CUtensorMap* map : {&maps_.q, &maps_.k, &maps_.v}) prefetch_map(*map);
      shared_.q.init(1, kConsumerWarps);
      for (Pipeline* each : {&shared_.k, &shared_.v})
        each->init(p_.stages, cluster_.blocks() * kConsumerWarps);
      Barrier::fence_init();
    }
    __syncthreads();
    cluster_.synchronise();
    pdl_wait();
    if (warp_index() < kConsumerWarps) {
      Registers::take();
      consume();
      cluster_.synchronise();
    } else {
      Registers::give();
      if (is_elected_in(kConsumerWarps)) produce();
      cluster_.synchronise();
    }
  }

 private:
  __device__ int cluster() const { return static_cast<int>(blockIdx.y) >> (cluster_.blocks() - 1); }
  __device__ bool has_work(int turn) const { return schedule_.has_tile(cluster(), turn); }

  __device__ KeyTile v_stages() const { return {queries_[2].address}; }
  __device__ KeyTile k_stages() const { return v_stages()[p_.stages]; }

  __device__ void load(KeyTile stages, const CUtensorMap& map, Pipeline& pipeline,
                       PipelineState& state, int4 at, int loader) const {
    Barrier& full = pipeline.full[state.stage];
    pipeline.empty[state.stage].wait(state.parity ^ 1);  // true on the first lap
    full.arrive_and_expect(KeyTile::kBytes);
#pragma unroll
    for (int panel = 0; panel < KeyTile::kPanels; ++panel, at.x += KeyTile::kPanelColumns)
      cluster_.load(loader, stages[state.stage].panel(panel), map, full, at);
    state.advance(p_.stages);
  }

  __device__ void produce() const {
    pdl_trigger();
    PipelineState k;
    PipelineState v;
    // The keys run a step ahead of the values, as the MMAs do.
    int4 behind{};
    for (int turn = 0; has_work(turn); ++turn) {
      const auto [sample, first_head, of_cluster] = schedule_.tile_of(cluster(), turn);
      // A block past the last query has no rows, but still does its share of the loads.
      const int first_query = min(of_cluster + cluster_.rank() * schedule_.tile_queries,
                                  static_cast<int>(p_.op.queries));
      const QueryTile<kShape> tile{p_, first_head, first_query};
      const int kv_head = first_head / schedule_.group_heads;
      const int steps =
          ceil_div(tile.visible_to((cluster_.blocks() - cluster_.rank()) * kShape.rows - 1), kKeys);
      shared_.q.empty[0].wait((turn & 1) ^ 1);
      shared_.tiles[turn & 1] = {tile.target(sample, 0), first_query, steps};
      tile.load(queries_, maps_, shared_.q.full[0], sample);
#pragma unroll 1
      for (int step = 0; step < steps; ++step) {
        const int4 at{0, kv_head, step * kKeys - tile.overlap_of(step), sample};
        load(k_stages(), maps_.k, shared_.k, k, at, 0);
        if (turn > 0 || step > 0) load(v_stages(), maps_.v, shared_.v, v, behind, 1);
        behind = at;
      }
    }
    load(v_stages(), maps_.v, shared_.v, v, behind, 1);
  }

  /// A consumer warp group's progress through a tile's keys.
  struct Progress {
    int steps_left;
    int last_overlap;
    /// For each of a thread's two rows, counted from the next step's first key.
    int visible[2];
    OnlineSoftmax softmax;
  };

  __device__ QTile own_queries() const { return queries_[warp_index() / kWarpsPerGroup]; }

  __device__ Progress begin(int turn, RegisterTile<kShape.head_size>& q) const {
    shared_.q.full[0].wait(turn & 1);
#pragma unroll
    for (int slice = 0; slice < q.kSlices; ++slice)
      own_queries().load_fragment(warp_index() % kWarpsPerGroup * 16, slice, &q.pairs[4 * slice]);
    q.pin();
    const QueryTile<kShape> tile{p_, 0, shared_.tiles[turn & 1].first_query};
    const int steps = uniform(shared_.tiles[turn & 1].steps);
    const int upper = upper_row_of(thread_index());
    return {
        steps, tile.overlap_of(steps - 1), {tile.visible_to(upper), tile.visible_to(upper + 8)}};
  }

  __device__ void finish(int turn, const typename Epilogue::Output& o,
                         OnlineSoftmax softmax) const {
    softmax.finish();
    Epilogue(p_.op, shared_.tiles[turn & 1].target, own_queries(), {shared_.reduction, 0, 0, 1})
        .finish(o, softmax);
    release_queries();
  }

  __device__ void release_queries() const { release_after_reading(shared_.q.empty[0]); }

  /// With a warp's own MMAs, since `wgmma` would need the whole group to agree.
  __device__ static void find_scores_again(Accumulator<kKeys>& scores,
                                           const RegisterTile<kShape.head_size>& q, KeyTile keys) {
#pragma unroll
    for (int first = 0; first < kKeys; first += gpu::kTileSide) {
      gpu::TileAccumulator part{};
#pragma unroll
      for (int slice = 0; slice < q.kSlices; ++slice) {
        const uint4 left = q.fragment(slice);
        gpu::Tile right;
        keys.load_fragment(first, slice, right.pairs);
        gpu::mma(part, {left.x, left.y, left.z, left.w}, right);
      }
#pragma unroll
      for (int i = 0; i < gpu::kTileValues; ++i) scores[first / 2 + i] = part.values[i];
    }
  }

  __device__ void issue_scores(Accumulator<kKeys>& scores, RegisterTile<kShape.head_size>& q,
                               const PipelineState& k) const {
    scores.pin();
    wgmma_fence();
    mma_abt(scores, q, k_stages()[k.stage]);
    wgmma_commit();
  }

  __device__ void issue_output(typename Epilogue::Output& o, RegisterTile<kKeys>& probabilities,
                               const PipelineState& v) const {
    shared_.v.full[v.stage].wait(v.parity);
    wgmma_fence();
    mma_ab(o, probabilities, v_stages()[v.stage]);
    wgmma_commit();
  }

  __device__ void consume() const {
    Accumulator<kKeys> scores;
    RegisterTile<kKeys> probabilities;
    typename Epilogue::Output o;
    PipelineState k;
    PipelineState v;
    RegisterTile<kShape.head_size> q;
    Progress now = begin(0, q);
    release_queries();

    const auto skipped = [&] { return now.steps_left == 1 ? now.last_overlap : 0; };
    const auto weigh_keys = [&] {
      now.softmax.exponentiate(scores, skipped(), now.visible, p_.scale);
    };
    const auto end_step = [&] {
      cluster_.release(shared_.k.empty[k.stage]);
      k.advance(p_.stages);
      --now.steps_left;
      for (int& keys : now.visible) keys -= kKeys;
      probabilities.round(scores);
    };
    // This step's softmax, and the previous step's `P · V`.
    const auto take_step = [&](bool is_first) {
      shared_.k.full[k.stage].wait(k.parity);
      Turn::take();
      issue_scores(scores, q, k);
      issue_output(o, probabilities, v);
      Turn::pass();
      wgmma_wait<1>();
      scores.pin();
      q.pin();
      if (is_first) weigh_keys();
      const bool is_weighed =
          is_first || now.softmax.try_with_same_shift(scores, skipped(), now.visible, p_.scale);
      scores.pin();
      shared_.v.full[v.stage].separate(v.parity);
      wgmma_wait<0>();
      o.pin();
      probabilities.pin();
      cluster_.release(shared_.v.empty[v.stage]);
      v.advance(p_.stages);
      if (!is_weighed) [[unlikely]] {
        find_scores_again(scores, q, k_stages()[k.stage]);
        weigh_keys();
        now.softmax.rescale(o);
      }
      o.pin();
      end_step();
    };

    o.pin();
    shared_.k.full[0].wait(0);
    issue_scores(scores, q, k);
    wgmma_wait<0>();
    scores.pin();
    q.pin();
    weigh_keys();
    end_step();
    Turn::begin();
    int turn = 0;
    while (true) {
      while (now.steps_left > 0) take_step(/*is_first=*/false);
      if (!has_work(turn + 1)) break;
      const OnlineSoftmax ended = now.softmax;
      now = begin(turn + 1, q);
      take_step(/*is_first=*/true);
      finish(turn++, o, ended);
      o = {};
      o.pin();
    }
    Turn::end();
    issue_output(o, probabilities, v);
    wgmma_wait<0>();
    o.pin();
    finish(turn, o, now.softmax);
  }

  const AttentionMaps& maps_;
  const AttentionProblem& p_;
  const QuerySchedule& schedule_;
  PersistentState& shared_;
  QTile queries_;
  Multicast cluster_;
};

}  // namespace accelbench::sm90
