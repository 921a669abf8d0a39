// The gated Linear op at sizes that take many waves of tiles. Blocks stay resident and take tiles
// in turn, so the copies for one tile overlap the ending of the last. Eight rows of the gate
// alternate with eight of its multiplicand, which puts each pair in one thread: results leave from
// registers.

#include <utility>

#include "backends/cuda/hopper/linear_ending.cuh"
#include "backends/cuda/hopper/linear_tiles.hpp"
#include "backends/cuda/hopper/split.cuh"
#include "backends/cuda/hopper/tensor_map.hpp"
#include "backends/cuda/hopper/wgmma.cuh"

namespace accelbench::hopper {
namespace {

using Op = ops::Linear;

constexpr int kFeatures = 2 * kProductRows;
constexpr int kMultipliers = 2 * kWarpGroupSize;
constexpr int kThreads = kMultipliers + kWarpSize;
/// The outputs of one warp.
constexpr int kGroup = 8;
constexpr int kGroupsPerTile = kFeatures / 2 / kGroup;

struct Maps {
  CUtensorMap x;
  CUtensorMap w;
};

struct Problem {
  int m;
  int outputs;
  int depth_steps;
  int stages;
  /// The first warp group takes this many last steps of a tile first, so that its ending runs
  /// beside the other's products, and the other's ending beside its next ones.
  int lead;
  int tile_tokens;
  int token_tiles;
  int tiles;
  ops::SigmoidForm activation;
  const float* x_scale;
  const float* w_scale;
  Bf16* y;
};

using Shared = RingBarriers<kMostStages>;

/// Turns a warp's 8 x 8 matrix of bf16 about its diagonal.
__device__ uint32_t transposed(uint32_t pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

template <int kTokens, bool kFp8>
class Block {
 public:
  __device__ Block(const Maps& maps, const Problem& p, Shared& shared)
      : maps_(maps), p_(p), shared_(kept(shared)), tiles_(tile_memory()) {}

  __device__ void run() {
    if (threadIdx.x == kMultipliers) {
      shared_.init(p_.stages, kMultipliers / kWarpSize);
      Barrier::publish();
    }
    __syncthreads();
    admit_successor();
    await_predecessor();
    if (threadIdx.x == kMultipliers) copy_tiles();
    if (own_warp() >= kMultipliers / kWarpSize) return;

    float sums[kTokens / 2] = {};

    for (int tile = static_cast<int>(blockIdx.y); tile < p_.tiles;
         tile += static_cast<int>(gridDim.y)) {
      // Each lane fetches a few tokens' scales ahead of the product, and shares them after it.
      float scales[kScalesPerLane] = {};
#pragma unroll
      for (int i = 0; kFp8 && i < kScalesPerLane; ++i)
        scales[i] = p_.x_scale[min(
            first_token(tile) + i * kWarpSize + static_cast<int>(threadIdx.x) % kWarpSize,
            p_.m - 1)];
      const int output =
          min(own_outputs(tile) + static_cast<int>(threadIdx.x) % kWarpSize / 4, p_.outputs - 1);
      const float2 w_scales =
          kFp8 ? float2{p_.w_scale[output], p_.w_scale[p_.outputs + output]} : float2{1, 1};
      multiply(sums);
      finish(sums, tile, scales, w_scales);
    }
  }

 private:
  static constexpr int kScalesPerLane = ceil_div(kTokens, kWarpSize);
  static constexpr int kStepDepth = kTileRowBytes / (kFp8 ? 1 : 2);
  static constexpr int kStageBytes = (kFeatures + kTokens) * kTileRowBytes;

  __device__ std::byte* w_tile() const { return tiles_ + ring_.stage * kStageBytes; }
  __device__ std::byte* x_tile() const { return w_tile() + kFeatures * kTileRowBytes; }
  __device__ int first_token(int tile) const { return tile % p_.token_tiles * p_.tile_tokens; }
  __device__ int first_group(int tile) const { return tile / p_.token_tiles * kGroupsPerTile; }

  __device__ int own_outputs(int tile) const {
    return (first_group(tile) + static_cast<int>(threadIdx.x) / kWarpSize) * kGroup;
  }

  __device__ void copy_tiles() {
    for (int tile = static_cast<int>(blockIdx.y); tile < p_.tiles;
         tile += static_cast<int>(gridDim.y)) {
      const int token = first_token(tile);
      const int group = first_group(tile);
      for (int step = 0; step < p_.depth_steps; ++step, ring_.advance(p_.stages)) {
        shared_.empty[ring_.stage].wait(ring_.parity ^ 1);  // passes at once on the first lap
        Barrier& full = shared_.full[ring_.stage];
        full.expect((kFeatures + p_.tile_tokens) * kTileRowBytes);
        load_tile(w_tile(), maps_.w, full, step * kStepDepth, 0, 0, group);
        load_tile(x_tile(), maps_.x, full, step * kStepDepth, token);
      }
    }
  }

  __device__ void multiply(float (&sums)[kTokens / 2]) {
    const TileDescriptor w(tiles_ + threadIdx.x / kWarpGroupSize * kProductRows * kTileRowBytes);
    const TileDescriptor x(tiles_ + kFeatures * kTileRowBytes);
    pin_registers(sums);
    const bool leads = own_warp() < kWarpGroupSize / kWarpSize;
    const int yields_at = leads ? -1 : p_.depth_steps - p_.lead;
    int previous = 0;
    for (int step = 0; step < p_.depth_steps;
         ++step, previous = ring_.stage, ring_.advance(p_.stages)) {
      if (step == yields_at) asm volatile("bar.sync 2, %0;" ::"n"(kMultipliers) : "memory");
      shared_.full[ring_.stage].wait(ring_.parity);
      start_tile_product<kTokens, kFp8>(sums, w + ring_.stage * kStageBytes,
                                        x + ring_.stage * kStageBytes, step > 0);
      await_products<1>();
      if (step > 0) shared_.empty[previous].arrive_as_warp();
    }
    if (leads && p_.lead > 0) asm volatile("bar.arrive 2, %0;" ::"n"(kMultipliers) : "memory");
    await_products<0>();
    pin_registers(sums);
    shared_.empty[previous].arrive_as_warp();
  }

  __device__ void finish(const float (&sums)[kTokens / 2], int tile,
                         const float (&scales)[kScalesPerLane], float2 w_scales) const {
    const int quad = static_cast<int>(threadIdx.x) % kWarpSize / 4;
    const int pair = static_cast<int>(threadIdx.x) % 4 * 2;
    const int output = own_outputs(tile);
    if (output >= p_.outputs) return;

    const int first = first_token(tile);
    const int tokens = min(p_.tile_tokens, p_.m - first);
    Bf16* y = p_.y + int64_t{first + quad} * p_.outputs + output + pair;
#pragma unroll
    for (int token = 0; token < kTokens; token += 8) {
      const auto gated = [&](int i) {
        const float scale =
            kFp8 ? __shfl_sync(0xFFFFFFFF, scales[token / kWarpSize], token % kWarpSize + pair + i)
                 : 1;
        return activate(p_.activation, sums[token / 2 + i] * w_scales.x * scale) *
               (sums[token / 2 + 2 + i] * w_scales.y * scale);
      };
      const uint32_t two_outputs = transposed(gpu::pack_bf16(gated(0), gated(1)));
      store_if(token + quad < tokens, y + token * p_.outputs, two_outputs);
    }
  }

  const Maps& maps_;
  const Problem& p_;
  Shared& shared_;
  std::byte* tiles_;
  RingPosition ring_;
};

template <typename B>
__global__ void __launch_bounds__(kThreads, 1)
    gated_linear(const __grid_constant__ Maps maps, const __grid_constant__ Problem problem) {
  __shared__ Shared shared;
  B(maps, problem, shared).run();
}

template <bool kFp8, size_t... kWidths>
auto kernel_for(int tokens, std::index_sequence<kWidths...> /*widths*/) {
  constexpr std::array kKernels{gated_linear<Block<kResidentTokens[kWidths], kFp8>>...};
  return kKernels.at(std::ranges::find(kResidentTokens, tokens) - kResidentTokens.begin());
}

}  // namespace

void enqueue_resident(const Op& op, const Tiling& tiling, const gpu::Call& call) {
  const int depth = kTileRowBytes / static_cast<int>(size_of(op.dtype));
  const int64_t outputs = op.y_cols();
  const Maps maps{map_tensor(call.operands[Op::kX], op.dtype,
                             {{op.k, 1, depth}, {op.m, op.k, tokens_per_tile(op, tiling)}}),
                  map_tensor(call.operands[Op::kW], op.dtype,
                             {{op.k, 1, depth},
                              {kGroup, op.k, kGroup},
                              {2, outputs * op.k, 2},
                              {outputs / kGroup, kGroup * op.k, kGroupsPerTile}})};
  const auto token_tiles = static_cast<int>(ceil_div<int64_t>(op.m, tiling.tokens));
  const auto depth_steps = static_cast<int>(ceil_div<int64_t>(op.k, depth));
  // The ring must hold the lead, and keep the leader from ending two tiles before the other waits.
  const int lead = depth_steps > 2 * tiling.stages ? tiling.stages - 1 : 0;
  const Problem problem{.m = static_cast<int>(op.m),
                        .outputs = static_cast<int>(outputs),
                        .depth_steps = depth_steps,
                        .stages = tiling.stages,
                        .lead = lead,
                        .tile_tokens = tokens_per_tile(op, tiling),
                        .token_tiles = token_tiles,
                        .tiles = token_tiles * static_cast<int>(ceil_div<int64_t>(op.n, kFeatures)),
                        .activation = ops::SigmoidForm::of(*op.activation),
                        .x_scale = call.operand<float>(Op::kXScale),
                        .w_scale = call.operand<float>(Op::kWScale),
                        .y = call.operand<Bf16>(Op::kY)};
  // The fewest blocks that finish in the same number of turns.
  const int blocks = ceil_div(problem.tiles, ceil_div(problem.tiles, call.queue.multiprocessors));
  const std::make_index_sequence<kResidentTokens.size()> widths;
  launch_split(call.queue.stream,
               op.dtype == DType::fp8 ? kernel_for<true>(tiling.tokens, widths)
                                      : kernel_for<false>(tiling.tokens, widths),
               dim3(1, blocks), kThreads, shared_bytes(tiling), maps, problem);
}

}  // namespace accelbench::hopper
