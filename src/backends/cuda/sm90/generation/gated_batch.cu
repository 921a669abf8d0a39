// The gated layer of a decode step, for up to 64 tokens. Its weights are most of a model's. A block
// takes one tile, so wide that the card needs one wave, and reads the tokens only once.
//
// Warps:    a consumer warp group, which also sums the tokens' squares; and the producer.
// Tiles:    64 tokens on M, and on N `kPairs` gates in one MMA and their up projections in another.
// Shared:   `stages` times [x: 64 tokens | gates | up projections], each 128 bytes wide.
// Barriers: `full` and `empty` for each stage.

#include "backends/cuda/sm90/epilogue_math.cuh"
#include "backends/cuda/sm90/generation/gated_batch.hpp"
#include "backends/cuda/sm90/ptx/launch.cuh"
#include "backends/cuda/sm90/ptx/tensor_map.hpp"
#include "backends/cuda/sm90/ptx/wgmma.cuh"
#include "backends/gpu/kernels.hpp"

namespace accelbench::sm90 {
namespace {

constexpr int kBatchThreads = kWarpGroupSize + kWarpSize;
using XTile = SharedTile<Bf16, kMmaRows>;
using BatchBarriers = PipelineBarriers<kMostBatchStages>;

struct BatchMaps {
  CUtensorMap w;
  CUtensorMap x;
};

struct BatchProblem {
  Bf16* y;
  int tokens;
  int pairs;
  int steps;
  int stages;
  bool normalises;
  float inverse_k;
  float epsilon;
  ops::SigmoidForm form;
};

template <int kPairs>
class BatchBlock {
  using WTile = SharedTile<Bf16, kPairs>;

 public:
  __device__ BatchBlock(const BatchProblem& p, BatchBarriers& barriers)
      : p_(p), barriers_(barriers), memory_(tile_memory()) {}

  __device__ void produce(const BatchMaps& maps) const {
    const auto load_weights = [&](int stage, int step) {
      barriers_.full[stage].arrive_and_expect((2 * kPairs + p_.tokens) * kSwizzleBytes);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        tma_load(w(stage)[half], maps.w, barriers_.full[stage],
                 int2{k_of(step), first_pair() + half * p_.pairs}, CachePolicy::evict_first);
      }
    };
    const auto load_tokens = [&](int stage, int step) {
      tma_load(x(stage), maps.x, barriers_.full[stage], int2{k_of(step), 0});
    };
    const int first_lap = min(p_.steps, p_.stages);
    for (int step = 0; step < first_lap; ++step) load_weights(step, step);
    pdl_wait();
    for (int step = 0; step < first_lap; ++step) load_tokens(step, step);
    PipelineState state;
#pragma unroll 1
    for (int step = first_lap; step < p_.steps; ++step, state.advance(p_.stages)) {
      barriers_.empty[state.stage].wait(state.parity);
      load_weights(state.stage, step);
      load_tokens(state.stage, step);
    }
    // Earlier, the next kernel's loads would only compete with these.
    pdl_trigger();
  }

  /// Rows past the last token hold anything, and their results are dropped.
  __device__ void consume() const {
    const int upper = upper_row_of(thread_index());
    Accumulator<kPairs> sums[2];
    float squares[2] = {};
    PipelineState state;
#pragma unroll 1
    for (int step = 0; step < p_.steps; ++step, state.advance(p_.stages)) {
      barriers_.full[state.stage].wait(state.parity);
      for (auto& each : sums) each.pin();
      wgmma_fence();
#pragma unroll
      for (int half = 0; half < 2; ++half)
        mma_abt(sums[half], x(state.stage), w(state.stage)[half]);
      wgmma_commit();
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const Packet<Bf16> own = x(state.stage).packet(upper + i / 2 * 8, lane() % 4 * 2 + i % 2);
        squares[i / 2] += gpu::sum_of_squares(own);
      }
      wgmma_wait<0>();
      for (auto& each : sums) each.pin();
      release_after_reading(barriers_.empty[state.stage]);
    }

    float factors[2];
#pragma unroll
    for (int row = 0; row < 2; ++row)
      factors[row] =
          p_.normalises ? inverse_rms(quad_sum(squares[row]) * p_.inverse_k, p_.epsilon) : 1;
#pragma unroll
    for (int i = 0; i < sums[0].kSize; ++i)
      sums[0][i] = gate(p_.form, sums[0][i] * factors[sums[0].row_of(i)], sums[1][i]);
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const int token = upper + 8 * row;
      store_row(sums[0], row, factors[row], p_.y + token * p_.pairs + first_pair(),
                token < p_.tokens ? p_.pairs - first_pair() : 0);
    }
  }

 private:
  __device__ static int first_pair() { return static_cast<int>(blockIdx.y) * kPairs; }
  __device__ static int k_of(int step) { return step * XTile::kPanelColumns; }
  __device__ XTile x(int stage) const {
    return {memory_ + stage * (XTile::kBytes + 2 * WTile::kBytes)};
  }
  __device__ WTile w(int stage) const { return {x(stage)[1].address}; }

  const BatchProblem& p_;
  BatchBarriers& barriers_;
  uint32_t memory_;
};

template <int kPairs>
__global__ void __launch_bounds__(kBatchThreads)
    gated_batch(GRID_CONSTANT BatchMaps maps, GRID_CONSTANT BatchProblem problem) {
  __shared__ BatchBarriers barriers;
  if (thread_index() == kWarpGroupSize) {
    prefetch_map(maps.w);
    prefetch_map(maps.x);
    barriers.init(problem.stages, kWarpsPerGroup);
    Barrier::fence_init();
  }
  __syncthreads();
  const BatchBlock<kPairs> block(problem, uniform_reference(barriers));
  if (warp_index() < kWarpsPerGroup) return block.consume();
  if (is_elected_in(kWarpsPerGroup)) block.produce(maps);
}

}  // namespace

void enqueue(const ops::Linear& op, const GatedBatchConfig& config, const gpu::Call& call) {
  using ops::Linear;
  const BatchProblem problem{.y = call.operand<Bf16>(Linear::kY),
                             .tokens = static_cast<int>(op.m),
                             .pairs = static_cast<int>(op.n / 2),
                             .steps = ceil_div(static_cast<int>(op.k), XTile::kPanelColumns),
                             .stages = config.stages,
                             .normalises = op.normalise,
                             .inverse_k = 1 / static_cast<float>(op.k),
                             .epsilon = op.epsilon,
                             .form = ops::SigmoidForm::of(op.activation.value())};
  const Dimension along_k{op.k, 1, XTile::kPanelColumns};
  const BatchMaps maps{
      map_tensor(call.operands[Linear::kW], op.dtype, {along_k, {op.n, op.k, config.pairs}}),
      map_tensor(call.operands[Linear::kX], op.dtype, {along_k, {op.m, op.k, problem.tokens}})};
  with_index_of(config.pairs, kBatchPairs, [&]<size_t kIndex>() {
    launch(call.queue.stream, gated_batch<kBatchPairs[kIndex]>,
           dim3(1, ceil_div(problem.pairs, config.pairs)), kBatchThreads,
           config.stages * GatedBatchConfig::stage_bytes(config.pairs) + kTileAlignment, maps,
           problem);
  });
}

}  // namespace accelbench::sm90
