// The whole of a Linear op of few rows, on any vendor's tensor cores. Such an op is bound by the
// latency of its loads, so operands go straight to registers, and no warp waits for another.
//
// Warps:    all alike. They form a grid over the block's tokens, its pairs of columns, and K.
// Tiles:    a warp has 16 or 32 tokens and 16 pairs. Weights in fp8 are widened in
//           registers, so a step of them meets two steps of the tokens.
// Shared:   each warp's sums, [tokens][first columns | second columns | the squares of x].
// Barriers: one, before the sums are added in a fixed order and go through the epilogue.

#include <algorithm>

#include "backends/gpu/fragments.cuh"
#include "backends/gpu/linear_epilogue.cuh"

namespace accelbench::gpu {
namespace {

constexpr int kMostSkinnyThreads = 512;
constexpr int64_t kMostPrefetchedBytes = 20 << 20;
constexpr int kSquaresColumn = 2 * kTileSide;
/// The padding spreads rows over the banks.
constexpr int kSumsStride = kSquaresColumn + 8;

struct SkinnyProblem {
  Epilogue epilogue;
  const Bf16* x;
  const Bf16* w;
  int m;
  int k;
  int token_blocks;
  /// Whether the L2 cache can hold all the weights until they are used.
  bool prefetches;
  // The grid of warps.
  int token_warps;
  int pair_warps;
  int k_warps;
};

/// A warp keeps the loads of `kDepth` steps in flight.
template <int kTokenTiles, int kDepth, bool kWidens>
class SkinnyBlock {
  static constexpr int kTokens = kTokenTiles * kTileSide;
  /// The weights in the room of one bf16 value.
  static constexpr int kPacked = kWidens ? 2 : 1;
  using TokenStep = Fragments<kTokenTiles>[kPacked];

 public:
  static constexpr int kWarpBytes = kTokens * kSumsStride * sizeof(float);

  __device__ SkinnyBlock(const SkinnyProblem& p, float* shared)
      : p_(p),
        shared_(shared),
        first_token_(static_cast<int>(blockIdx.x) % p.token_blocks * p.token_warps * kTokens),
        first_pair_(static_cast<int>(blockIdx.x) / p.token_blocks * p.pair_warps * kTileSide) {}

  __device__ void run() {
    const int warp = static_cast<int>(threadIdx.x) / kWarpSize;
    const int place = warp / p_.k_warps;
    const int all_steps = p_.k / (kPacked * kStepLength);
    const int share = ceil_div(all_steps, p_.k_warps);
    const int first_step = min(warp % p_.k_warps * share, all_steps);
    point_at(first_token_ + place % p_.token_warps * kTokens,
             first_pair_ + place / p_.token_warps * kTileSide, first_step);
    multiply(min(share, all_steps - first_step),
             /*fetches_weights=*/p_.prefetches && first_token_ == 0 && place % p_.token_warps == 0,
             /*sums_squares=*/p_.epilogue.normalises() && place < p_.token_warps);
    publish(shared_ + warp * kTokens * kSumsStride);
    __syncthreads();
    finish();
  }

 private:
  /// Rows past the end repeat the last.
  __device__ void point_at(int token, int pair, int step) {
    const int column = step * kStepLength + part_of_row() * kPacketWidth<Bf16>;
#pragma unroll
    for (int row = 0; row < kLaneRows; ++row) {
#pragma unroll
      for (int tile = 0; tile < kTokenTiles; ++tile) {
        const int own = min(token + tile * kTileSide + tile_row(row), p_.m - 1);
        x_[tile][row] = p_.x + int64_t{own} * p_.k + kPacked * column;
      }
      const int own = min(pair + tile_row(row), p_.epilogue.pairs() - 1);
#pragma unroll
      for (int half = 0; half < 2; ++half)
        w_[half][row] =
            p_.w + int64_t{p_.epilogue.column_of(own, half)} * (p_.k / kPacked) + column;
    }
  }

  __device__ void multiply(int steps, bool fetches_weights, bool sums_squares) {
    TokenStep x[kDepth];
    Fragments<2> w[kDepth];
    // Weights are constants, so they are on their way while the kernel before this one runs.
#pragma unroll
    for (int i = 0; i < kDepth; ++i) {
      if (i < steps) w[i].load(w_, i * kStepLength);
    }
    for (int step = kDepth + part_of_row(); fetches_weights && step < steps; step += kRowParts) {
#pragma unroll
      for (int i = 0; i < 2 * kLaneRows; ++i)
        prefetch(w_[i / kLaneRows][i % kLaneRows] + step * kStepLength);
    }
    pdl_wait();
    pdl_trigger();
#pragma unroll
    for (int i = 0; i < kDepth; ++i) {
      if (i < steps) load_tokens(x[i], i);
    }
#pragma unroll 1
    for (int step = 0; step < steps; step += kDepth) {
#pragma unroll
      for (int i = 0; i < kDepth; ++i) {
#pragma unroll
        for (int half = 0; half < kPacked; ++half) {
          if (step + i < steps)
            accumulate(x[i][half], kWidens ? w[i].widened(half) : w[i], sums_squares);
        }
        if (const int next = step + i + kDepth; next < steps) {
          w[i].load(w_, next * kStepLength);
          load_tokens(x[i], next);
        }
      }
    }
  }

  __device__ void load_tokens(TokenStep& x, int step) const {
#pragma unroll
    for (int half = 0; half < kPacked; ++half)
      x[half].load(x_, step * kPacked * kStepLength + half * kPacketWidth<Bf16>);
  }

  __device__ void accumulate(const Fragments<kTokenTiles>& x, const Fragments<2>& w,
                             bool sums_squares) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
#pragma unroll
      for (int i = 0; i < 2 * kTokenTiles; ++i)
        mma(sums_[i / 2][i % 2], x.tile(i / 2, half), w.tile(i % 2, half));
    }
    if (!sums_squares) return;
#pragma unroll
    for (int i = 0; i < kTokenTiles * kLaneRows; ++i)
      squares_[i] += sum_of_squares(x.rows[i / kLaneRows][i % kLaneRows]);
  }

  __device__ void publish(float* own) const {
    constexpr float kFactor = kWidens ? Fragments<2>::kWideningFactor : 1;
#pragma unroll
    for (int i = 0; i < kTokenTiles * kLaneRows; ++i) {
      const int tile = i / kLaneRows;
      float* row = own + (tile * kTileSide + tile_row(i % kLaneRows)) * kSumsStride;
#pragma unroll
      for (int j = 0; j < 2 * kTileValues; j += 2) {
        const int value = j % kTileValues;
        const float* two = &sums_[tile][j / kTileValues].values[value];
        if (lane_row_of(value) != i % kLaneRows) continue;
        *reinterpret_cast<Packet<float, 2>*>(row + j / kTileValues * kTileSide +
                                             tile_column(value)) = {
            {kFactor * two[0], kFactor * two[1]}};
      }
      const float squares = across_row(squares_[i], [](float a, float b) { return a + b; });
      if (part_of_row() == 0) row[kSquaresColumn] = squares;
    }
  }

  __device__ void finish() const {
    constexpr int kWidth = kPacketWidth<float>;
    constexpr int kWarpFloats = kTokens * kSumsStride;
    const int packets = p_.pair_warps * kTileSide / kWidth;
    for (auto item = static_cast<int>(threadIdx.x); item < p_.token_warps * kTokens * packets;
         item += static_cast<int>(blockDim.x)) {
      const int token = item / packets;
      const int pair = item % packets * kWidth;
      if (first_token_ + token >= p_.m || first_pair_ + pair >= p_.epilogue.pairs()) continue;
      const float* row =
          shared_ + token / kTokens * p_.k_warps * kWarpFloats + token % kTokens * kSumsStride;
      const int own =
          pair / kTileSide * p_.token_warps * p_.k_warps * kWarpFloats + pair % kTileSide;
      const auto operands = p_.epilogue.load<kWidth>(first_token_ + token, first_pair_ + pair);
      float sums[2][kWidth] = {};
      float squares = 0;
#pragma unroll 4
      for (int warp = 0; warp < p_.k_warps; ++warp, row += kWarpFloats) {
        squares += row[kSquaresColumn];
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const auto part = *reinterpret_cast<const Packet<float>*>(row + own + half * kTileSide);
#pragma unroll
          for (int i = 0; i < kWidth; ++i) sums[half][i] += part[i];
        }
      }
      p_.epilogue.finish(first_token_ + token, first_pair_ + pair, sums, squares, operands);
    }
  }

  const SkinnyProblem& p_;
  float* shared_;
  int first_token_;
  int first_pair_;
  const Bf16* x_[kTokenTiles][kLaneRows];
  const Bf16* w_[2][kLaneRows];
  TileAccumulator sums_[kTokenTiles][2] = {};
  float squares_[kTokenTiles * kLaneRows] = {};
};

template <typename B>
__global__ void __launch_bounds__(kMostSkinnyThreads)
    skinny_linear(GRID_CONSTANT SkinnyProblem problem) {
  B(problem, reinterpret_cast<float*>(dynamic_shared_memory())).run();
}

int64_t blocks_of(const SkinnyLinear& tiled) {
  return ceil_div<int64_t>(tiled.op.m, tiled.tokens) * ceil_div<int64_t>(tiled.op.n, tiled.columns);
}

template <int kTokenTiles, int kDepth, bool kWidens = false>
void launch_skinny(const SkinnyLinear& tiled, const Call& call) {
  using B = SkinnyBlock<kTokenTiles, kDepth, kWidens>;
  const ops::Linear& op = tiled.op;
  const int warps = tiled.threads / kWarpSize;
  const int token_warps = tiled.tokens / (kTokenTiles * kTileSide);
  const int pair_warps = tiled.columns / (2 * kTileSide);
  const SkinnyProblem problem{.epilogue = Epilogue(op, call),
                              .x = call.operand<Bf16>(ops::Linear::kX),
                              .w = call.operand<Bf16>(ops::Linear::kW),
                              .m = static_cast<int>(op.m),
                              .k = static_cast<int>(op.k),
                              .token_blocks = ceil_div(static_cast<int>(op.m), tiled.tokens),
                              .prefetches = op.n * op.k * size_of(op.dtype) <= kMostPrefetchedBytes,
                              .token_warps = token_warps,
                              .pair_warps = pair_warps,
                              .k_warps = warps / (token_warps * pair_warps)};
  launch_with_shared(call.queue, skinny_linear<B>, blocks_of(tiled), tiled.threads,
                     warps * B::kWarpBytes, problem);
}

}  // namespace

std::vector<SkinnyLinear> skinny_tilings(const ops::Linear& op, int multiprocessors) {
  constexpr int64_t kMostRows = 256;
  if (op.x_dtype() != DType::bf16 || op.m > kMostRows ||
      op.k % (op.weight_only ? 2 * kStepLength : kStepLength) != 0)
    return {};
  std::vector<SkinnyLinear> all;
  for (const auto& [tokens, columns] :
       {std::pair{16, 32}, {32, 32}, {64, 32}, {32, 64}, {64, 64}}) {
    if (op.weight_only && tokens > kTileSide) continue;
    for (const int threads : {kMostSkinnyThreads, kMostSkinnyThreads / 2})
      all.push_back({op, tokens, columns, threads});
  }
  // The rows of both factors that the busiest multiprocessor loads.
  const auto load = [&](const SkinnyLinear& each) {
    return ceil_div<int64_t>(blocks_of(each), multiprocessors) * (each.tokens + each.columns);
  };
  const int64_t least = load(std::ranges::min(all, {}, load));
  std::erase_if(all, [&](const SkinnyLinear& each) { return 2 * load(each) > 3 * least; });
  return all;
}

void enqueue(const SkinnyLinear& tiled, const Call& call) {
  if (tiled.op.weight_only) return launch_skinny<1, 2, true>(tiled, call);
  if (tiled.tokens == kTileSide) return launch_skinny<1, 3>(tiled, call);
  launch_skinny<2, 2>(tiled, call);
}

}  // namespace accelbench::gpu
