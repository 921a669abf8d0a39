// The Linear op of a decode step, for up to eight tokens. Its time is that of reading the weights,
// so the aim is that DRAM never idles: a block takes half a multiprocessor, and whichever block
// follows it, of this kernel or the next, loads its first weights while the other half drains.
//
// Warps:    eight consumers, each with 128 bytes of a step's K; the epilogue's, which adds up their
//           sums; and the producer.
// Tiles:    eight pairs of features, through the whole of K in steps of 1 KiB. Blocks take tiles in
//           turn. Weights in fp8 are widened in registers.
// Shared:   `stages` times [w: 2 halves x 8 panels x 8 features | x: panels x tokens], and then
//           each consumer's sums.
// Barriers: `full` and `empty` for each stage, and for the sums.

#include "backends/cuda/sm90/gemm/gemv.cuh"
#include "backends/cuda/sm90/ptx/launch.cuh"
#include "backends/gpu/linear_epilogue.cuh"

namespace accelbench::sm90 {
namespace {

constexpr int kGemvThreads = (kGemvWarps + 2) * kWarpSize;
constexpr int kMostGemvStages = 6;
/// With the barriers and what the driver keeps, two blocks fill a multiprocessor.
constexpr int kGemvSharedBytes = 113 * 1024 - 256;

/// Of one token and one consumer. A lane of the token's quad has two pairs.
struct TokenSums {
  Packet<float> of_lane[4];
  alignas(16) float squares;
};

struct GemvProblem {
  gpu::Epilogue epilogue;
  int tokens;
  int tiles;
  /// Of a tile.
  int steps;
  int stages;
  int stage_bytes;
};

struct GemvMaps {
  CUtensorMap w;
  CUtensorMap x;
};

struct GemvBarriers {
  PipelineBarriers<kMostGemvStages> stages;
  Barrier sums_full;
  Barrier sums_empty;
};

template <bool kWidens>
class GemvBlock {
  /// The panels of `x` that meet one of the weights.
  static constexpr int kPacked = kWidens ? 2 : 1;

 public:
  __device__ GemvBlock(const GemvProblem& p, GemvBarriers& barriers)
      : p_(p), barriers_(barriers), memory_(tile_memory()) {}

  __device__ void run(const GemvMaps& maps) const {
    if (thread_index() == (kGemvWarps + 1) * kWarpSize) {
      prefetch_map(maps.w);
      prefetch_map(maps.x);
      barriers_.stages.init(p_.stages, kGemvWarps);
      barriers_.sums_full.init(kGemvWarps);
      barriers_.sums_empty.init(1);
      Barrier::fence_init();
    }
    __syncthreads();
    const int warp = warp_index();
    if (warp < kGemvWarps) return consume(warp);
    if (warp == kGemvWarps) return finish_tiles();
    if (is_elected_in(kGemvWarps + 1)) produce(maps);
  }

 private:
  __device__ static int first_tile() { return static_cast<int>(blockIdx.y); }
  __device__ static int blocks() { return static_cast<int>(gridDim.y); }

  __device__ HalfTile weights(int stage) const { return {memory_ + stage * p_.stage_bytes}; }
  __device__ HalfTile x(int stage) const { return weights(stage)[2]; }
  /// Lanes with no token take the last.
  __device__ int token() const { return min(lane() / 4, p_.tokens - 1); }
  __device__ bool has_token() const { return lane() / 4 < p_.tokens; }
  __device__ TokenSums& sums_of(int warp) const {
    return shared_pointer<TokenSums>(weights(p_.stages).address)[warp * p_.tokens + token()];
  }

  struct Step {
    int tile = first_tile();
    int step = 0;

    __device__ void advance(int steps) {
      if (++step < steps) return;
      step = 0;
      tile += blocks();
    }
  };

  __device__ int4 place_of(Step at, int half) const {
    return {0, p_.epilogue.column_of(at.tile * kTilePairs, half), at.step * kGemvWarps, 0};
  }
  __device__ void load_weights(const GemvMaps& maps, int stage, Step at) const {
    Barrier& full = barriers_.stages.full[stage];
    full.arrive_and_expect(p_.stage_bytes);
#pragma unroll
    for (int half = 0; half < 2; ++half)
      tma_load(weights(stage)[half], maps.w, full, place_of(at, half), CachePolicy::evict_first);
  }
  __device__ void load_tokens(const GemvMaps& maps, int stage, Step at) const {
    tma_load(x(stage), maps.x, barriers_.stages.full[stage],
             int4{0, 0, at.step * kGemvWarps * kPacked, 0});
  }

  __device__ void produce(const GemvMaps& maps) const {
    int left = ceil_div(p_.tiles - first_tile(), blocks()) * p_.steps;
    const int first_lap = min(left, p_.stages);
    Step at;
#pragma unroll 1
    for (int stage = 0; stage < first_lap; ++stage, at.advance(p_.steps))
      load_weights(maps, stage, at);
    pdl_wait();
    at = {};
#pragma unroll 1
    for (int stage = 0; stage < first_lap; ++stage, at.advance(p_.steps))
      load_tokens(maps, stage, at);
    PipelineState state;
#pragma unroll 1
    for (left -= first_lap; left > 0; --left, at.advance(p_.steps), state.advance(p_.stages)) {
      barriers_.stages.empty[state.stage].wait(state.parity);
      load_weights(maps, state.stage, at);
      load_tokens(maps, state.stage, at);
    }
    // Earlier, the next kernel's loads would only compete with these.
    pdl_trigger();
  }

  __device__ void multiply(int stage, int warp, gpu::TileAccumulator (&sums)[2], float& squares,
                           bool sums_squares) const {
    const WeightPanel<kWidens> w(weights(stage), warp);
    gpu::Fragments<1> tokens[2 * kPacked];
#pragma unroll
    for (int i = 0; i < 2 * kPacked; ++i) {
      const int packet = (warp * 4 + lane() % 4) * 2 * kPacked + i;
      tokens[i].rows[0][0] = x(stage).packet(packet / 8 * p_.tokens + token(), packet % 8);
    }
#pragma unroll
    for (int i = 0; i < 2 * kPacked; ++i) {
      const gpu::Fragments<1> own = w.part(i);
#pragma unroll
      for (int half = 0; half < 2; ++half)
        gpu::mma(sums[half], tokens[i].tile(0, half), own.tile(0, half));
    }
    if (!sums_squares) return;
#pragma unroll
    for (const auto& each : tokens) squares += gpu::sum_of_squares(each.rows[0][0]);
  }

  __device__ void consume(int warp) const {
    PipelineState state;
    float squares = 0;
#pragma unroll 1
    for (int tile = first_tile(), turn = 0; tile < p_.tiles; tile += blocks(), ++turn) {
      // Two, so that an MMA need not wait for the one before.
      gpu::TileAccumulator sums[2] = {};
#pragma unroll 1
      for (int step = 0; step < p_.steps; ++step, state.advance(p_.stages)) {
        barriers_.stages.full[state.stage].wait(state.parity);
        multiply(state.stage, warp, sums, squares, turn == 0 && p_.epilogue.normalises());
        release_after_reading(barriers_.stages.empty[state.stage]);
      }
      const float of_token = gpu::across_row(squares, [](float a, float b) { return a + b; });
      barriers_.sums_empty.wait((turn & 1) ^ 1);  // true on the first lap
      if (has_token()) {
        sums_of(warp).of_lane[lane() % 4] = Packet<float>::of([&](int i) {
          return sums[0].values[i / 2 * 4 + i % 2] + sums[1].values[i / 2 * 4 + i % 2];
        });
        if (lane() % 4 == 0) sums_of(warp).squares = of_token;
      }
      barriers_.sums_full.arrive_as_warp();
    }
  }

  __device__ void finish_tiles() const {
    constexpr float kFactor = kWidens ? gpu::Fragments<1>::kWideningFactor : 1;
    pdl_wait();
#pragma unroll 1
    for (int tile = first_tile(), turn = 0; tile < p_.tiles; tile += blocks(), ++turn) {
      const int pair = tile * kTilePairs + lane() % 4 * 2;
      const auto operands = p_.epilogue.load<2>(token(), pair);
      barriers_.sums_full.wait(turn & 1);
      float sums[2][2] = {};
      float squares = 0;
#pragma unroll
      for (int warp = 0; warp < kGemvWarps; ++warp) {
        const Packet<float> part = sums_of(warp).of_lane[lane() % 4];
#pragma unroll
        for (int i = 0; i < 4; ++i) sums[i / 2][i % 2] += kFactor * part[i];
        squares += sums_of(warp).squares;
      }
      barriers_.sums_empty.arrive_as_warp();
      if (has_token()) p_.epilogue.finish(token(), pair, sums, squares, operands);
    }
  }

  const GemvProblem& p_;
  GemvBarriers& barriers_;
  uint32_t memory_;
};

template <bool kWidens>
__global__ void __launch_bounds__(kGemvThreads, 2)
    gemv(GRID_CONSTANT GemvMaps maps, GRID_CONSTANT GemvProblem problem) {
  __shared__ GemvBarriers barriers;
  GemvBlock<kWidens>(problem, uniform_reference(barriers)).run(maps);
}

}  // namespace

void enqueue(const ops::Linear& op, const GemvConfig& config, const gpu::Call& call) {
  const auto tokens = static_cast<int>(op.m);
  const int packed = op.weight_only ? 2 : 1;
  const int stage_bytes = 2 * HalfTile::kBytes + kGemvWarps * packed * tokens * kSwizzleBytes;
  const int other_bytes =
      kGemvWarps * tokens * static_cast<int>(sizeof(TokenSums)) + kTileAlignment;
  const GemvProblem problem{
      .epilogue = gpu::Epilogue(op, call),
      .tokens = tokens,
      .tiles = gemv_tiles(op),
      .steps = gemv_steps(op),
      .stages = std::min((kGemvSharedBytes - other_bytes) / stage_bytes, kMostGemvStages),
      .stage_bytes = stage_bytes};
  const GemvMaps maps{map_weights(op, call.operands[ops::Linear::kW]),
                      map_panels(call.operands[ops::Linear::kX], DType::bf16, {op.m, op.k, tokens},
                                 kGemvWarps * packed)};
  const int blocks = ceil_div(problem.tiles, config.turns);
  launch(call.queue.stream, op.weight_only ? gemv<true> : gemv<false>, dim3(1, blocks),
         kGemvThreads, problem.stages * stage_bytes + other_bytes, maps, problem);
}

}  // namespace accelbench::sm90
