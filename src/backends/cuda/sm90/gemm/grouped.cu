// The grouped GEMM. Blocks are persistent, and every role finds the same tiles from the counts.
//
// Warps:    two consumer warp groups, and the producer's, which gives them its registers. One of
//           its threads issues every TMA load. In fp8 its other three warps take turns to write a
//           step's scales.
// Tiles:    128 or 256 features on M, as one or two MMAs to a warp group. A thread's upper row is
//           in the first half of the features and its lower row in the second, as in gated.cuh.
//           Tokens are on N, the narrowest that holds a tile's, so ragged groups waste little.
//           Or in fp8, a warp group has 64 tokens on M, and an MMA for each half of the features.
//           It may take a few tokens past 128 on N, for 64 features of each half.
// Shared:   `kStages` times [w: features x 128 bytes | x: tokens x 128 bytes], and then in fp8 each
//           stage's scales.
// Barriers: `full` and `empty` for each stage, and in bf16 named barrier 2 for `Stagger`.

#include "backends/cuda/sm90/gemm/gated.cuh"
#include "backends/cuda/sm90/gemm/grouped.hpp"
#include "backends/cuda/sm90/ptx/launch.cuh"
#include "backends/gpu/group_tiles.cuh"
#include "backends/gpu/kernels.hpp"

namespace accelbench::sm90 {
namespace {

using gpu::GroupTile;
using ops::GroupedGemm;
using ops::kValuesPerScale;

constexpr int kConsumerWarps = 2 * kWarpsPerGroup;
constexpr int kScaleWarps = kWarpsPerGroup - 1;
constexpr int kGroupedThreads = 3 * kWarpGroupSize;

// The MMA's N.
constexpr int kNarrowest = 64;
constexpr int kWidest = 208;
constexpr int kWidthStep = 16;
constexpr int kMostWidths = (kWidest - kNarrowest) / kWidthStep + 1;

/// Before an MMA that does not accumulate. Its registers are then free until here.
template <int kN>
__device__ void forget(Accumulator<kN>& tile) {
#pragma unroll
  for (int i = 0; i < tile.kSize; ++i) asm volatile("" : "=f"(tile[i])::"memory");
}

struct GroupedMaps {
  CUtensorMap w;
  /// For each N. Rows past a group's end are loaded too, and their results dropped.
  CUtensorMap x[kMostWidths];
};

struct GroupedProblem {
  gpu::GroupTiles tiles;
  const float* x_scales;
  const float* w_scales;
  Bf16* y;
  int n;
  int steps;
  bool gated;
  CachePolicy w_policy;
};

template <size_t kIndex>
class GroupedBlock {
  static constexpr int kFeatures = kGroupedConfigs[kIndex].features;
  static constexpr int kTokens = kGroupedConfigs[kIndex].tokens;
  static constexpr bool kScaled = kGroupedConfigs[kIndex].dtype == DType::fp8;
  static constexpr bool kTokensOnM = kGroupedConfigs[kIndex].tokens_on_m;
  using T = std::conditional_t<kScaled, Fp8, Bf16>;
  using WTile = SharedTile<T, kFeatures>;
  using XTile = SharedTile<T, kTokens>;
  static constexpr int kTokensOfGroups = 2 * kMmaRows;
  /// Past those. The registers hold no more.
  static constexpr int kMostSpareTokens = 24;
  static constexpr int kSpareTokens =
      kTokensOnM && kTokens > kTokensOfGroups ? kMostSpareTokens : 0;
  using Registers = RegisterTransfer<kTokens == kWidest ? 240 : 232>;

  /// The features of one load, which make one MMA of each warp group.
  static constexpr int kBoxRows = 2 * kMmaRows;
  static constexpr int kMmas = kFeatures / kBoxRows;
  static constexpr int kStageBytes = WTile::kBytes + XTile::kBytes;
  /// Of one step.
  struct Scales {
    /// In an order that gives a thread on N its four of each sixteen tokens in one load.
    Packet<float> of_tokens[kTokens / 4];
    alignas(16) float2 of_halves;

    __device__ float& of_token(int token) {
      return of_tokens[token / 16 * 4 + token % 8 / 2].stored[token / 8 % 2 * 2 + token % 2];
    }
  };
  static constexpr int kScaleBytes = kScaled ? sizeof(Scales) : 0;
  static constexpr int kStages = (kMostSharedBytes - kTileAlignment) / (kStageBytes + kScaleBytes);
  // A warp that skips phases must not find a barrier two of them behind.
  static_assert(kStages >= kScaleWarps);
  static_assert((!kScaled || kTokens % kWarpSize == 0) && kTokens <= kWidest);

 public:
  /// Of each half of the features.
  static constexpr int kWarpOutputs = kMmas * kChunk;
  static constexpr int kSharedBytes = kTileAlignment + kStages * (kStageBytes + kScaleBytes);
  using Barriers = PipelineBarriers<kStages>;

  __device__ GroupedBlock(const GroupedProblem& p, Barriers& barriers)
      : p_(p), barriers_(barriers), memory_(tile_memory()), warp_(warp_index()) {}

  __device__ void run(const GroupedMaps& maps) {
    if (thread_index() == kConsumerWarps * kWarpSize) {
      prefetch_map(maps.w);
      for (int stage = 0; stage < kStages; ++stage) {
        barriers_.full[stage].init(kScaled ? 2 : 1);
        barriers_.empty[stage].init(kConsumerWarps);
      }
      Barrier::fence_init();
    }
    __syncthreads();
    // Even the weights to load depend on the counts.
    pdl_wait();
    pdl_trigger();
    if (warp_ < kConsumerWarps) {
      Registers::take();
      for_tiles([&](const GroupTile& tile) {
        if constexpr (kTokensOnM) {
          consume_on_m(tile, uniform(tile.rows));
        } else {
          consume<kNarrowest>(tile, uniform(tile.rows));
        }
      });
    } else {
      Registers::give();
      if (is_elected_in(kConsumerWarps))
        for_tiles([&](const GroupTile& tile) { produce(maps, tile); });
      if constexpr (kScaled) {
        if (warp_ > kConsumerWarps) for_tiles([&](const GroupTile& tile) { write_scales(tile); });
      }
    }
  }

 private:
  template <typename Use>
  __device__ void for_tiles(Use use) const {
    p_.tiles.template for_own<kTokensOnM ? kTokensOfGroups : kTokens, kSpareTokens>(
        static_cast<int>(blockIdx.y), static_cast<int>(gridDim.y), use);
  }

  __device__ WTile w_tile() const { return {memory_ + state_.stage * kStageBytes}; }
  __device__ XTile x_tile() const { return {w_tile().address + WTile::kBytes}; }
  __device__ Scales& scales() const {
    return *shared_pointer<Scales>(memory_ + kStages * kStageBytes + state_.stage * kScaleBytes);
  }
  /// Among all groups' rows of `w`.
  __device__ int first_feature(const GroupTile& tile) const {
    return tile.group * p_.n + tile.across * (kFeatures / 2);
  }

  __device__ void produce(const GroupedMaps& maps, const GroupTile& tile) {
    const int width = max(ceil_div(tile.rows - kNarrowest, kWidthStep), 0);
    const int bytes = (kFeatures + kNarrowest + width * kWidthStep) * kSwizzleBytes;
#pragma unroll 1
    for (int step = 0; step < p_.steps; ++step, state_.advance(kStages)) {
      Barrier& full = barriers_.full[state_.stage];
      barriers_.empty[state_.stage].wait(state_.parity ^ 1);  // true on the first lap
      full.arrive_and_expect(bytes);
      const int k = step * WTile::kPanelColumns;
#pragma unroll
      for (int mma = 0; mma < kMmas; ++mma) {
        const auto to = w_tile().template rows<kBoxRows>(mma * kBoxRows);
        if constexpr (kTokensOnM) {
          tma_load(to, maps.w, full, int2{k, first_feature(tile) + mma * (p_.n / 2)}, p_.w_policy);
        } else {
          tma_load(to, maps.w, full, int4{k, mma * kChunk, 0, first_feature(tile) / kWarpOutputs},
                   p_.w_policy);
        }
      }
      tma_load(x_tile(), maps.x[width], full, int2{k, tile.first_row});
    }
  }

  __device__ void write_scales(const GroupTile& tile) {
    const float* of_first = p_.w_scales + first_feature(tile) / kValuesPerScale * p_.steps;
    const float* of_second = of_first + p_.n / 2 / kValuesPerScale * p_.steps;
    const float* of_rows = p_.x_scales + int64_t{tile.first_row} * p_.steps;
#pragma unroll 1
    for (int step = 0; step < p_.steps; ++step, state_.advance(kStages)) {
      turn_ = turn_ == kScaleWarps ? 1 : turn_ + 1;
      if (warp_ != kConsumerWarps + turn_) continue;
      const float2 of_halves{of_first[step], of_second[step]};
      float own[kTokens / kWarpSize];
#pragma unroll
      for (int i = 0; i < kTokens / kWarpSize; ++i)
        own[i] = of_rows[min(i * kWarpSize + lane(), tile.rows - 1) * p_.steps + step];
      barriers_.empty[state_.stage].wait(state_.parity ^ 1);
#pragma unroll
      for (int i = 0; i < kTokens / kWarpSize; ++i)
        scales().of_token(i * kWarpSize + lane()) = own[i];
      if (lane() == 0) scales().of_halves = of_halves;
      barriers_.full[state_.stage].arrive_as_warp();
    }
  }

  template <int kN>
  __device__ void consume(const GroupTile& tile, int tokens) {
    if constexpr (kN < kTokens) {
      if (tokens > kN) return consume<kN + kWidthStep>(tile, tokens);
    }
    Accumulator<kN> sums[kMmas];
    if constexpr (kScaled) {
      add_scaled_steps(sums);
    } else {
      add_steps(sums);
    }
    if (p_.gated) {
      return store<kN>(tile, 0, p_.n / 2, [&](int mma, int chunk, int i) {
        return swiglu(sums[mma].at(chunk, 0, i), sums[mma].at(chunk, 1, i));
      });
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      store<kN>(tile, half * (p_.n / 2), p_.n,
                [&](int mma, int chunk, int i) { return sums[mma].at(chunk, half, i); });
    }
  }

  template <int kN>
  __device__ void start_mma(Accumulator<kN>& sums, int mma, bool accumulate) const {
    const int first_row = mma * kBoxRows + warp_ / kWarpsPerGroup * kMmaRows;
    wgmma_fence();
    mma_abt(sums, w_tile().template rows<kMmaRows>(first_row), x_tile().template rows<kN>(0),
            accumulate);
    wgmma_commit();
  }

  /// A step's MMAs are issued while those of the step before still run.
  template <int kN>
  __device__ void add_steps(Accumulator<kN> (&sums)[kMmas]) {
    for (auto& each : sums) each.pin();
    // The pipeline must keep the leading group from ending two tiles before the other waits.
    const Stagger<true> stagger(warp_ >= kWarpsPerGroup, p_.steps,
                                p_.steps > 2 * kStages ? kStages - 1 : 0);
    int previous = 0;
    __builtin_assume(p_.steps > 0);
#pragma unroll 1
    for (int step = 0; step < p_.steps; ++step, previous = state_.stage, state_.advance(kStages)) {
      stagger.before_step(step);
      barriers_.full[state_.stage].wait(state_.parity);
#pragma unroll
      for (int mma = 0; mma < kMmas; ++mma) {
        start_mma(sums[mma], mma, /*accumulate=*/true);
        if (mma > 0 || step == 0) continue;
        wgmma_wait<1>();
        barriers_.empty[previous].arrive_as_warp();
      }
    }
    stagger.after_last_step();
    wgmma_wait<0>();
    for (auto& each : sums) each.pin();
    barriers_.empty[previous].arrive_as_warp();
  }

  /// One warp group scales its sums while the other has the tensor cores.
  template <int kN>
  __device__ void add_scaled_steps(Accumulator<kN> (&sums)[kMmas]) {
    Accumulator<kN> unscaled;
#pragma unroll 1
    for (int step = 0; step < p_.steps; ++step, state_.advance(kStages)) {
      barriers_.full[state_.stage].wait(state_.parity);
      const float2 of_halves = scales().of_halves;
#pragma unroll
      for (int mma = 0; mma < kMmas; ++mma) {
        unscaled.pin();
        start_mma(unscaled, mma, /*accumulate=*/false);
        wgmma_wait<0>();
        unscaled.pin();
#pragma unroll
        for (int first = 0; first < unscaled.kSize; first += 8) {
          const Packet<float> of_tokens = scales().of_tokens[first / 2 + lane() % 4];
#pragma unroll
          for (int i = 0; i < 8; ++i) {
            const float of_half = unscaled.row_of(i) == 0 ? of_halves.x : of_halves.y;
            sums[mma][first + i] += of_tokens[i / 4 * 2 + i % 2] * of_half * unscaled[first + i];
          }
        }
      }
      barriers_.empty[state_.stage].arrive_as_warp();
    }
  }

  __device__ void consume_on_m(const GroupTile& tile, int tokens) {
    const int first_token = warp_ / kWarpsPerGroup * kMmaRows;
    const int upper = upper_row_of(thread_index());
    Accumulator<kBoxRows> sums[2];
    Accumulator<kBoxRows> unscaled;
    Accumulator<kMostSpareTokens> spare[2];
#pragma unroll 1
    for (int step = 0; step < p_.steps; ++step, state_.advance(kStages)) {
      barriers_.full[state_.stage].wait(state_.parity);
      const float2 of_halves = scales().of_halves;
      const float of_rows[2] = {scales().of_token(upper), scales().of_token(upper + 8)};
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        if (first_token >= tokens) break;
        if constexpr (kSpareTokens == 0) {
          unscaled.pin();
        } else {
          forget(unscaled);
        }
        wgmma_fence();
        mma_abt(unscaled, x_tile().template rows<kMmaRows>(first_token),
                w_tile().template rows<kBoxRows>(half * kBoxRows), false);
        wgmma_commit();
        wgmma_wait<0>();
        unscaled.pin();
        const float of_half = half == 0 ? of_halves.x : of_halves.y;
#pragma unroll
        for (int i = 0; i < unscaled.kSize; ++i)
          sums[half][i] += of_rows[unscaled.row_of(i)] * of_half * unscaled[i];
        sums[half].pin();
      }
      if (kSpareTokens != 0 && tokens > kTokensOfGroups) add_spare_step(spare);
      barriers_.empty[state_.stage].arrive_as_warp();
    }
    if (kSpareTokens != 0 && tokens > kTokensOfGroups) store_spare(tile, spare);
    if (p_.gated) {
#pragma unroll
      for (int i = 0; i < sums[0].kSize; ++i) sums[0][i] = swiglu(sums[0][i], sums[1][i]);
    }
    const int y_cols = p_.gated ? p_.n / 2 : p_.n;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int token = upper + i % 2 * 8;
      if (i < 2 || !p_.gated)
        store_row(sums[i / 2], i % 2, 1,
                  p_.y + int64_t{tile.first_row + token} * y_cols + i / 2 * (p_.n / 2) +
                      tile.across * kBoxRows,
                  token < tokens ? kBoxRows : 0);
    }
  }

  template <int kN>
  __device__ void add_spare_step(Accumulator<kN> (&sums)[2]) const {
    Accumulator<kN> unscaled[2];
    for (auto& each : unscaled) forget(each);
    wgmma_fence();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int first_row = half * kBoxRows + warp_ / kWarpsPerGroup * kMmaRows;
      mma_abt(unscaled[half], w_tile().template rows<kMmaRows>(first_row),
              x_tile().template rows<kN>(kTokensOfGroups), false);
    }
    wgmma_commit();
    const float2 of_halves = scales().of_halves;
    const Packet<float>* own = &scales().of_tokens[kTokensOfGroups / 4 + lane() % 4];
    const Packet<float> of_tokens[2] = {own[0], own[4]};
    wgmma_wait<0>();
    for (auto& each : unscaled) each.pin();
#pragma unroll
    for (int i = 0; i < sums[0].kSize; ++i) {
      const float of_token = of_tokens[i / 8][i % 8 / 4 * 2 + i % 2];
      sums[0][i] += of_token * of_halves.x * unscaled[0][i];
      sums[1][i] += of_token * of_halves.y * unscaled[1][i];
    }
  }

  template <int kN>
  __device__ void store_spare(const GroupTile& tile, const Accumulator<kN> (&sums)[2]) const {
    const int y_cols = p_.gated ? p_.n / 2 : p_.n;
#pragma unroll
    for (int i = 0; i < sums[0].kSize; i += 2) {
      const int token = kTokensOfGroups + i / 4 * kChunk + lane() / 4;
      Bf16* y = p_.y + int64_t{tile.first_row + token} * y_cols + tile.across * kBoxRows +
                warp_ * 16 + sums[0].row_of(i) * 8 + lane() % 4 * 2;
      const auto first = [&](int j) {
        return p_.gated ? swiglu(sums[0][j], sums[1][j]) : sums[0][j];
      };
      store_if(token < tile.rows, y, {transposed(gpu::pack_bf16(first(i), first(i + 1)))});
      store_if(token < tile.rows && !p_.gated, y + p_.n / 2,
               {transposed(gpu::pack_bf16(sums[1][i], sums[1][i + 1]))});
    }
  }

  __device__ static float swiglu(float gate, float up) {
    return gate * gpu::sigmoid_at({}, gate) * up;
  }

  /// Transposes `result(mma, chunk, i)`, so that a quad writes all the warp's outputs of a token.
  template <int kN, typename Result>
  __device__ void store(const GroupTile& tile, int column, int y_cols, Result result) const {
    Bf16* y = p_.y + int64_t{tile.first_row + lane() / 4} * y_cols + column +
              tile.across * (kFeatures / 2) + warp_ * kWarpOutputs + column_in_token<kMmas>();
#pragma unroll
    for (int chunk = 0; chunk < kN / kChunk; ++chunk, y += kChunk * y_cols) {
      uint32_t pairs[kMmas];
#pragma unroll
      for (int mma = 0; mma < kMmas; ++mma)
        pairs[mma] = transposed(gpu::pack_bf16(result(mma, chunk, 0), result(mma, chunk, 1)));
      trade_pairs(pairs);
      store_if(chunk * kChunk + lane() / 4 < tile.rows, y, pairs);
    }
  }

  const GroupedProblem& p_;
  Barriers& barriers_;
  uint32_t memory_;
  int warp_;
  PipelineState state_;
  /// Which of the producer's other warps wrote the latest scales.
  int turn_ = 0;
};

template <size_t kIndex>
__global__ void __launch_bounds__(kGroupedThreads, 1)
    grouped_gemm(GRID_CONSTANT GroupedMaps maps, GRID_CONSTANT GroupedProblem problem) {
  using Block = GroupedBlock<kIndex>;
  __shared__ typename Block::Barriers barriers;
  static_assert(sizeof barriers <= kBarrierBytes);
  Block(problem, uniform_reference(barriers)).run(maps);
}

}  // namespace

void enqueue(const GroupedGemm& op, const GroupedConfig& config, const gpu::Call& call) {
  const auto narrow = [](int64_t value) { return static_cast<int>(value); };
  const GroupedProblem problem{
      .tiles = {call.operand<int32_t>(GroupedGemm::kEnds), narrow(op.groups), narrow(op.rows),
                narrow(op.n / config.features)},
      .x_scales = call.operand<float>(GroupedGemm::kXScales),
      .w_scales = call.operand<float>(GroupedGemm::kWScales),
      .y = call.operand<Bf16>(GroupedGemm::kY),
      .n = narrow(op.n),
      .steps = narrow(op.k * size_of(op.dtype) / kSwizzleBytes),
      .gated = op.gated,
      // Several tiles of tokens read the same weights.
      .w_policy =
          op.rows > op.groups * config.tokens ? CachePolicy::normal : CachePolicy::evict_first};
  const Dimension along_k{op.k, 1, narrow(kSwizzleBytes / size_of(op.dtype))};
  with_index_of(config, kGroupedConfigs, [&]<size_t kIndex>() {
    using Block = GroupedBlock<kIndex>;
    constexpr int kOutputs = Block::kWarpOutputs;
    GroupedMaps maps{config.tokens_on_m
                         ? map_tensor(call.operands[GroupedGemm::kW], op.dtype,
                                      {along_k, {op.groups * op.n, op.k, config.features / 2}})
                         : map_tensor(call.operands[GroupedGemm::kW], op.dtype,
                                      {along_k,
                                       {kOutputs, op.k, kChunk},
                                       {2, op.n / 2 * op.k, 2},
                                       {(op.groups * op.n - op.n / 2) / kOutputs, kOutputs * op.k,
                                        kConsumerWarps}})};
    for (int i = 0; kNarrowest + i * kWidthStep <= config.tokens; ++i) {
      maps.x[i] = map_tensor(call.operands[GroupedGemm::kX], op.dtype,
                             {along_k, {op.rows, op.k, kNarrowest + i * kWidthStep}});
    }
    launch(call.queue.stream, grouped_gemm<kIndex>, dim3(1, call.queue.multiprocessors),
           kGroupedThreads, Block::kSharedBytes, maps, problem);
  });
}

}  // namespace accelbench::sm90
