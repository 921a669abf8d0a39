#pragma once

// The thread that loads a block's weights in the kernel of token_layers.cu.

#include "backends/cuda/sm90/generation/token_problem.cuh"

namespace accelbench::sm90::token_layers {

/// A place among all the stages that this block loads.
class WeightCursor {
 public:
  __device__ explicit WeightCursor(const Problem& p) : p_(p) { next_op(); }

  __device__ bool is_at_end() const { return linear_ == p_.linears(); }
  __device__ const CUtensorMap& map() const { return p_.weights[linear_]; }
  __device__ int4 coordinates(int half) const {
    return {0, tile_ * kTilePairs + half * shape_.pairs, step_ * kGemvWarps, 0};
  }

  __device__ void advance() {
    if (++step_ < shape_.steps) return;
    step_ = 0;
    tile_ += shape_.blocks;
    if (tile_ >= shape_.tiles) next_op();
  }

 private:
  __device__ void next_op() {
    tile_ = block();
    while (++linear_ < p_.linears()) {
      shape_ = p_.shape_of(linear_);
      if (linear_ + 1 < p_.linears()) prefetch_map(p_.weights[linear_ + 1]);
      if (tile_ < shape_.blocks) return;
    }
  }

  const Problem& p_;
  Shape shape_{};
  int linear_ = -1;
  int tile_ = 0;
  int step_ = 0;
};

class Producer {
  /// More would keep DRAM no busier, and would delay what the blocks pass to each other.
  static constexpr int kInFlight = 3;
  /// While shared memory is full, so many more stages go to the L2 cache, at about DRAM's pace.
  static constexpr int kMostPrefetched = 8;
  static constexpr uint32_t kPrefetchNanoseconds = 520;

 public:
  __device__ Producer(const Problem& p, Shared& shared)
      : p_(p), barriers_(shared.stages), next_(p), unasked_(p) {}

  __device__ void run() {
    const uint32_t memory = tile_memory();
    int in_flight = 0;
    PipelineState landed;
#pragma unroll 1
    for (PipelineState state; !next_.is_at_end(); next_.advance(), state.advance(p_.stages)) {
      wait_and_prefetch(barriers_.empty[state.stage], state.parity ^ 1);  // true on the first lap
      if (in_flight < kInFlight) {
        ++in_flight;
      } else {
        barriers_.full[landed.stage].wait(landed.parity);
        landed.advance(p_.stages);
      }
      Barrier& full = barriers_.full[state.stage];
      full.arrive_and_expect(kStageBytes);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        tma_load(HalfTile{memory + state.stage * kStageBytes}[half], next_.map(), full,
                 next_.coordinates(half), CachePolicy::evict_first);
      }
      if (prefetched_ > 0) {
        --prefetched_;
      } else {
        note_request();
      }
    }
  }

 private:
  __device__ static uint32_t now() { return static_cast<uint32_t>(gpu::nanoseconds()); }

  __device__ void note_request() {
    unasked_.advance();
    last_request_ = now();
  }

  __device__ void wait_and_prefetch(Barrier& empty, int parity) {
#pragma unroll 1
    while (prefetched_ < kMostPrefetched && !unasked_.is_at_end() && !empty.has_ended(parity)) {
      if (now() - last_request_ < kPrefetchNanoseconds) continue;
#pragma unroll
      for (int half = 0; half < 2; ++half) tma_prefetch(unasked_.map(), unasked_.coordinates(half));
      ++prefetched_;
      note_request();
    }
    empty.wait(parity);
  }

  const Problem& p_;
  PipelineBarriers<kMostStages>& barriers_;
  /// What goes to shared memory next, and the first that DRAM has not been asked for.
  WeightCursor next_;
  WeightCursor unasked_;
  int prefetched_ = 0;
  uint32_t last_request_ = 0;
};

}  // namespace accelbench::sm90::token_layers
