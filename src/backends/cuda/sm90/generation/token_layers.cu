// All the layers of one token's decode step. Its time is that of reading the weights, and between
// separate kernels DRAM idles. Here each block's weights come in one stream, which runs ahead into
// the next ops while the blocks wait for each other's results.
//
// Warps:    a warp group for attention, which holds its first pages in registers long before the
//           queries come; eight consumers, as in gemv.cuh; the epilogue's; and the producer.
// Tiles:    a Linear op's are those of gemv.cuh, which blocks take in turn. Attention's are splits
//           of a group's pages, and the block that finishes last merges them.
// Shared:   `stages` times [w: 2 halves x 8 panels x 8 features], and then `Scratch`.
// Barriers: those of `Shared`, and named barrier 1 for attention. Among blocks, an op begins when
//           the `Counter` of the one before is full, so all blocks must run at once.

#include "backends/cuda/sm90/generation/token_roles.cuh"
#include "backends/cuda/sm90/ptx/launch.cuh"

namespace accelbench::sm90::token_layers {
namespace {

using ops::Linear;
using ops::PagedAttention;

constexpr int kThreads = 4 * kWarpGroupSize;
constexpr int kEpilogueWarp = gpu::kPagedWarps + kGemvWarps;

template <bool kWidens, int kHeadSize>
__global__ void __launch_bounds__(kThreads, 1) layers_of_token(GRID_CONSTANT Problem p) {
  __shared__ Shared of_block;
  static_assert(sizeof of_block <= kBarrierBytes);
  Shared& shared = uniform_reference(of_block);
  if (thread_index() == 0) {
    shared.stages.init(p.stages, kTeamWarps);
    shared.input_full.init(1);
    shared.sums_full.init(kGemvWarps);
    shared.sums_empty.init(1);
    Barrier::fence_init();
  }
  __syncthreads();
  pdl_wait();
  const Roles roles(p, shared);
  const int warp = warp_index();
  if (warp < gpu::kPagedWarps) {
    take_registers<248>();
    roles.attend<kHeadSize>();
  } else {
    give_registers<88>();
    if (warp < kEpilogueWarp) {
      roles.consume<kWidens>(warp - gpu::kPagedWarps);
    } else if (warp == kEpilogueWarp) {
      roles.finish_tiles();
    } else if (is_elected_in(kEpilogueWarp + 1)) {
      roles.produce();
      pdl_trigger();
    }
  }
}

/// The kernel, and the shared memory that its attention uses.
template <int kHeadSize>
std::pair<void (*)(Problem), int> compiled_for(const PagedAttention& op, bool widens) {
  return {widens ? layers_of_token<true, kHeadSize> : layers_of_token<false, kHeadSize>,
          gpu::PagedShared<kHeadSize>::bytes(op.heads_per_group())};
}

Shape shape_of(const Linear& op, int multiprocessors) {
  const int tiles = gemv_tiles(op);
  return {tiles, gemv_steps(op), ceil_div(tiles, ceil_div(tiles, multiprocessors)),
          static_cast<int>(op.n / 2), static_cast<int>(op.k)};
}

/// All but its counters and its stages.
Problem problem_of(const std::vector<BoundOp>& ops, int multiprocessors, const Allocate& allocate) {
  const auto& attention = std::get<PagedAttention>(*ops[kAttentionNode].op);
  Problem p{.layers = static_cast<int>(ops.size() / kNodes),
            .groups = static_cast<int>(attention.cache.kv_heads)};
  p.splits = std::min({multiprocessors / p.groups, gpu::kMostKeySplits,
                       ceil_div(static_cast<int>(attention.cache.pages_each), gpu::kPagedWarps)});
  const gpu::SplitAttention split = gpu::PagedSplits{attention, p.splits}.as_attention();
  std::byte* workspace = allocate(nullptr, gpu::workspace_bytes(split, multiprocessors));

  std::vector<CUtensorMap> weights;
  std::vector<LinearCall> linear_calls;
  std::vector<AttentionCall> attention_calls;
  for (const auto& [op, operands] : ops) {
    const gpu::Call call{.operands = {operands.data(), operands.size()}, .workspace = workspace};
    if (const auto* linear = std::get_if<Linear>(op)) {
      p.shapes[weights.size() % kLinears] = shape_of(*linear, multiprocessors);
      weights.push_back(map_weights(*linear, operands[Linear::kW]));
      linear_calls.push_back({{*linear, call}, call.operand<Bf16>(Linear::kX)});
    } else {
      gpu::PagedProblem<Bf16> paged(std::get<PagedAttention>(*op), call);
      paged.split(split, call);
      attention_calls.push_back({paged, call.operand<Bf16>(PagedAttention::kO)});
    }
  }
  const auto upload = [&]<typename T>(const std::vector<T>& values) {
    return reinterpret_cast<const T*>(allocate(values.data(), values.size() * sizeof(T)));
  };
  p.weights = upload(weights);
  p.linear_calls = upload(linear_calls);
  p.attention_calls = upload(attention_calls);
  return p;
}

}  // namespace

Prepared prepare(const std::vector<BoundOp>& ops, int multiprocessors, const Allocate& allocate) {
  Problem p = problem_of(ops, multiprocessors, allocate);
  const size_t counter_bytes = p.layers * (kLinears + 1 + p.groups) * sizeof(Counter);
  p.linear_done = reinterpret_cast<Counter*>(allocate(nullptr, counter_bytes));
  p.attention_done = p.linear_done + p.layers * kLinears;
  p.splits_done = p.attention_done + p.layers;

  const auto& attention = std::get<PagedAttention>(*ops[kAttentionNode].op);
  const bool widens = std::get<Linear>(*ops.front().op).weight_only;
  const auto compiled = attention.cache.head_size <= 64 ? compiled_for<64>(attention, widens)
                                                        : compiled_for<128>(attention, widens);
  int rest = compiled.second;
  for (const Shape& shape : p.shapes)
    rest = std::max(rest, shape.k * static_cast<int>(sizeof(Bf16)));
  const int other_bytes = static_cast<int>(sizeof(Scratch)) + rest + kTileAlignment;
  p.stages =
      std::min((kMostSharedBytes - other_bytes) / kStageBytes, kMostStages) / kTeams * kTeams;

  return {std::to_string(p.stages) + " stages, pages in " + std::to_string(p.splits) + " parts",
          [=](const gpu::Call& call) {
            gpu::check(cudaMemsetAsync(p.linear_done, 0, counter_bytes, call.queue.stream),
                       "filling memory");
            launch(call.queue.stream, compiled.first, dim3(1, multiprocessors), kThreads,
                   p.stages * kStageBytes + other_bytes, p);
          }};
}

}  // namespace accelbench::sm90::token_layers
