#pragma once

// What each warp does in the kernel of token_layers.cu.

#include "backends/cuda/sm90/generation/token_problem.cuh"
#include "backends/gpu/merge_parts.cuh"
#include "backends/gpu/reduce.cuh"

namespace accelbench::sm90::token_layers {

/// As `gpu::mma`, for only the first eight rows of `b`.
__device__ inline void mma_of_eight(float4& d, const gpu::Tile& a, const gpu::Tile& b) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+f"(d.x), "+f"(d.y), "+f"(d.z), "+f"(d.w)
      : "r"(a.pairs[0]), "r"(a.pairs[1]), "r"(a.pairs[2]), "r"(a.pairs[3]), "r"(b.pairs[0]),
        "r"(b.pairs[2]));
}

struct PagedSync {
  __device__ void operator()() const { named_barrier_sync<gpu::kPagedThreads>(); }
};

class Roles {
 public:
  __device__ Roles(const Problem& p, Shared& shared)
      : p_(p),
        shared_(shared),
        memory_(tile_memory()),
        scratch_(*shared_pointer<Scratch>(weights(p.stages).address)) {}

  __device__ void produce() const {
    // More would keep DRAM no busier, and would delay what the blocks pass to each other.
    constexpr int kInFlight = 3;
    int in_flight = 0;
    PipelineState landed;
    PipelineState state;
#pragma unroll 1
    for (int linear = 0; linear < p_.linears(); ++linear) {
      const Shape shape = p_.shape_of(linear);
      if (linear + 1 < p_.linears()) prefetch_map(p_.weights[linear + 1]);
      if (block() >= shape.blocks) continue;
#pragma unroll 1
      for (int tile = block(); tile < shape.tiles; tile += shape.blocks) {
#pragma unroll 1
        for (int step = 0; step < shape.steps; ++step, state.advance(p_.stages)) {
          shared_.stages.empty[state.stage].wait(state.parity ^ 1);  // true on the first lap
          if (in_flight < kInFlight) {
            ++in_flight;
          } else {
            shared_.stages.full[landed.stage].wait(landed.parity);
            landed.advance(p_.stages);
          }
          Barrier& full = shared_.stages.full[state.stage];
          full.arrive_and_expect(kStageBytes);
#pragma unroll
          for (int half = 0; half < 2; ++half) {
            tma_load(weights(state.stage)[half], p_.weights[linear], full,
                     int4{0, tile * kTilePairs + half * shape.pairs, step * kGemvWarps, 0},
                     CachePolicy::evict_first);
          }
        }
      }
    }
  }

  template <bool kWidens>
  __device__ void consume(int warp) const {
    PipelineState state;
    int inputs = 0;
    int sent = 0;
#pragma unroll 1
    for (int linear = 0; linear < p_.linears(); ++linear) {
      const Shape shape = p_.shape_of(linear);
      if (block() >= shape.blocks) continue;
      shared_.input_full.wait(inputs++ & 1);
#pragma unroll 1
      for (int left = ceil_div(shape.tiles - block(), shape.blocks); left > 0;
           left -= kTilesAtOnce) {
        const float2 sums = multiply<kWidens>(shape, min(left, kTilesAtOnce), warp, state);
        shared_.sums_empty.wait((sent++ & 1) ^ 1);  // true on the first lap
        scratch_.sums[warp][lane()] = sums;
        shared_.sums_full.arrive_as_warp();
      }
    }
  }

  __device__ void finish_tiles() const {
    int inputs = 0;
    int received = 0;
    start_copying(scratch_.linear_calls[0], p_.linear_calls[0]);
#pragma unroll 1
    for (int linear = 0; linear < p_.linears(); ++linear) {
      finish_warps_copies();
      if (linear + 1 < p_.linears())
        start_copying(scratch_.linear_calls[(linear + 1) % 2], p_.linear_calls[linear + 1]);
      const Shape shape = p_.shape_of(linear);
      if (block() >= shape.blocks) continue;
      const LinearCall& call = scratch_.linear_calls[linear % 2];
      load_input(linear, call.x, shape.k);
      float squares = 0;
#pragma unroll 1
      for (int first = block(); first < shape.tiles; first += kTilesAtOnce * shape.blocks) {
        const int tile = first + lane() % 4 * shape.blocks;
        const int pair = (tile < shape.tiles ? tile : first) * kTilePairs + lane() / 4;
        const auto operands = call.epilogue.load<1>(0, pair);
        if (first == block()) {
          shared_.input_full.wait(inputs++ & 1);
          if (call.epilogue.normalises()) squares = squares_of_input(shape.k);
        }
        shared_.sums_full.wait(received++ & 1);
        float sums[2][1] = {};
#pragma unroll
        for (const auto& of_warp : scratch_.sums) {
          const float2 part = of_warp[lane()];
          sums[0][0] += part.x;
          sums[1][0] += part.y;
        }
        shared_.sums_empty.arrive_as_warp();
        if (tile < shape.tiles) call.epilogue.finish(0, pair, sums, squares, operands);
      }
      __syncwarp();
      if (lane() == 0) p_.linear_done[linear].arrive();
    }
  }

  template <int kHeadSize>
  __device__ void attend() const {
    using Block = gpu::PagedBlock<kHeadSize, PagedSync>;
    if (block() >= p_.groups * p_.splits) return;
    const int index = block() / p_.splits;
    const int split = block() % p_.splits;
    const AttentionCall& call = scratch_.attention_call;
    const bool leads = thread_index() == 0;
#pragma unroll 1
    for (int layer = 0; layer < p_.layers; ++layer) {
      if (Block::warp() == 0) start_copying(scratch_.attention_call, p_.attention_calls[layer]);
      finish_warps_copies();
      PagedSync{}();
      const gpu::HeadGroup<Bf16> group(call.paged, index);
      Block warps(call.paged, *scratch_.rest<typename Block::Shared>(), group, split);
      if (split == 0 && Block::warp() == 0) group.prefetch_page(warps.last_page());
      warps.run([&] {
        if (leads) p_.linear_done[layer * kLinears].wait(p_.shapes[0].blocks);
        PagedSync{}();
      });
      PagedSync{}();
      if (leads) shared_.merges = p_.splits_done[layer * p_.groups + index].arrives_last(p_.splits);
      PagedSync{}();
      if (!shared_.merges) continue;
      merge_splits(call, group);
      PagedSync{}();
      if (leads) p_.attention_done[layer].arrive();
    }
  }

 private:
  __device__ HalfTile weights(int stage) const { return {memory_ + stage * kStageBytes}; }

  /// When the op before has ended.
  __device__ void load_input(int linear, const Bf16* x, int k) const {
    if (linear % kLinears == kAttentionNode) {
      p_.attention_done[linear / kLinears].wait(p_.groups);
    } else if (linear > 0) {
      p_.linear_done[linear - 1].wait(p_.shape_of(linear - 1).blocks);
    }
    if (lane() == 0) {
      ptx::fence_proxy_async(ptx::space_global);
      const int bytes = k * static_cast<int>(sizeof(Bf16));
      shared_.input_full.arrive_and_expect(bytes);
      bulk_load(shared_address(scratch_.rest<Bf16>()), x, bytes, shared_.input_full);
    }
    __syncwarp();
  }

  __device__ float squares_of_input(int k) const {
    float squares = 0;
#pragma unroll 4
    for (int i = lane(); i < k / Packet<Bf16>::kSize; i += kWarpSize)
      squares += gpu::sum_of_squares(Packet<Bf16>(scratch_.rest<Packet<Bf16>>()[i]));
    return gpu::warp_sum(squares);
  }

  /// A consumer's share of some tiles. Tile `t` meets the token in column `2t` of the MMA, and
  /// zeros in the others, so lane `4p + t` ends with its pair `p`.
  template <bool kWidens>
  __device__ float2 multiply(const Shape& shape, int tiles, int warp, PipelineState& state) const {
    using Panel = WeightPanel<kWidens>;
    constexpr int kParts = Panel::kParts;
    constexpr float kFactor = kWidens ? gpu::Fragments<1>::kWideningFactor : 1;
    const int packets = shape.k / Packet<Bf16>::kSize;
    const int first_panel = warp % kTeamWarps * kTeams;
    // Two, so that an MMA need not wait for the one before.
    float4 sums[2] = {};
#pragma unroll 1
    for (int tile = 0; tile < tiles; ++tile) {
#pragma unroll 1
      for (int step = 0; step < shape.steps; ++step, state.advance(p_.stages)) {
        if (state.stage % kTeams != warp / kTeamWarps) continue;
        gpu::Fragments<1> x[kTeams][kParts];
#pragma unroll
        for (int i = 0; i < kTeams * kParts; ++i) {
          const int first =
              ((step * kGemvWarps + first_panel + i / kParts) * 4 + lane() % 4) * kParts;
          if (lane() / 4 == 2 * tile && first < packets)
            x[i / kParts][i % kParts].rows[0][0] =
                scratch_.rest<Packet<Bf16>>()[first + i % kParts];
        }
        shared_.stages.full[state.stage].wait(state.parity);
#pragma unroll
        for (int panel = 0; panel < kTeams; ++panel) {
          const Panel w(weights(state.stage), first_panel + panel);
#pragma unroll
          for (int i = 0; i < 2 * kParts; ++i)
            mma_of_eight(sums[i % 2], w.part(i / 2).tile(0, i % 2), x[panel][i / 2].tile(0, i % 2));
        }
        release_after_reading(shared_.stages.empty[state.stage]);
      }
    }
    return {kFactor * (sums[0].x + sums[1].x), kFactor * (sums[0].z + sums[1].z)};
  }

  __device__ void merge_splits(const AttentionCall& call, const gpu::HeadGroup<Bf16>& group) const {
    using gpu::MergePacket;
    const auto heads = static_cast<int>(call.paged.op.heads);
    const int packets = group.size() / MergePacket::kSize;
#pragma unroll 1
    for (int i = thread_index(); i < call.paged.group_heads * packets; i += gpu::kPagedThreads) {
      const int index = static_cast<int>(group.first_head()) * packets + i;
      reinterpret_cast<MergePacket*>(call.o)[index] =
          gpu::merge_parts<gpu::kMostKeySplits>(
              p_.splits, reinterpret_cast<const MergePacket*>(call.paged.o) + index,
              heads * packets, call.paged.lse + index / packets, heads)
              .output;
    }
  }

  const Problem& p_;
  Shared& shared_;
  uint32_t memory_;
  Scratch& scratch_;
};

}  // namespace accelbench::sm90::token_layers
