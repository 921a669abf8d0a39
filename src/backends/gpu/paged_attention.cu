// The portable kernels of paged attention.

#include <algorithm>

#include "backends/gpu/paged_attention.cuh"
#include "backends/gpu/paged_limits.hpp"
#include "backends/gpu/reduce.cuh"

namespace accelbench::gpu {
namespace {

using ops::PagedAttention;

struct WholeBlock {
  __device__ void operator()() const { __syncthreads(); }
};

template <int kHeadSize>
__global__ void __launch_bounds__(kPagedThreads)
    paged_attention(GRID_CONSTANT PagedProblem<Bf16> problem) {
  using Block = PagedBlock<kHeadSize, WholeBlock>;
  __shared__ PagedShared<kHeadSize> shared;
  const HeadGroup<Bf16> group(problem, static_cast<int>(blockIdx.x) / problem.splits);
  const int split = static_cast<int>(blockIdx.x) % problem.splits;
  // The lengths are not known yet, but the page table is a constant.
  const int page = split * kPagedWarps + Block::warp();
  if (problem.op.window == 0 && page < problem.op.cache.pages_each) group.prefetch_page(page);
  pdl_wait_and_trigger();
  Block(problem, shared, group, split).run([] {});
}

/// For any type and size. A warp takes a head, and one key at a time.
template <typename T>
__global__ void __launch_bounds__(kPagedThreads)
    plain_paged_attention(GRID_CONSTANT PagedProblem<T> p) {
  constexpr int kOwn = PagedAttention::kLargestHead / kWarpSize;
  pdl_wait_and_trigger();
  const HeadGroup<T> group(p, static_cast<int>(blockIdx.x));
  const int position = group.position();
  group.template begin<1>(position, group.start_of(position / kPageTokens), true,
                          [](int /*head*/, int /*column*/, auto /*packet*/) {});
  __syncthreads();
  const auto for_columns = [&](auto use) {
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      if (const int column = lane() + i * kWarpSize; column < group.size()) use(i, column);
    }
  };
  for (int head = static_cast<int>(threadIdx.x) / kWarpSize; head < p.group_heads;
       head += kPagedWarps) {
    const int64_t row = (group.first_head() + head) * group.size();
    float output[kOwn] = {};
    float shift = -INFINITY;
    float denominator = 0;
    for (int key = p.op.first_key(position); key <= position; ++key) {
      const int64_t page = group.start_of(key / kPageTokens);
      float score = 0;
      for_columns([&](int /*i*/, int column) {
        score += static_cast<float>(p.q[row + column]) *
                 static_cast<float>(p.keys[page + p.op.cache.key_at(key, column)]);
      });
      score = p.scale * warp_sum(score);
      const float correction = power_of_two(shift - fmaxf(shift, score));
      shift = fmaxf(shift, score);
      const float weight = power_of_two(score - shift);
      denominator = denominator * correction + weight;
      for_columns([&](int i, int column) {
        output[i] = output[i] * correction +
                    weight * static_cast<float>(p.values[page + p.op.cache.value_at(key, column)]);
      });
    }
    for_columns([&](int i, int column) { p.o[row + column] = T(output[i] / denominator); });
  }
}

}  // namespace

void enqueue(const PagedAttention& op, const Call& call) {
  with_packet(op.kName, op.cache.dtype, 1, [&]<typename T, int kWidth>(Packet<T, kWidth>) {
    launch(call.queue, plain_paged_attention<T>, op.cache.sequences * op.cache.kv_heads,
           kPagedThreads, PagedProblem<T>(op, call));
  });
}

std::vector<PagedSplits> page_splits(const PagedAttention& op, int multiprocessors) {
  const ops::PagedKv& cache = op.cache;
  std::vector<PagedSplits> all;
  if (!fits_tensor_cores(op)) return all;
  const int64_t pages =
      op.window > 0 ? std::min(cache.pages_each, op.window / kPageTokens + 2) : cache.pages_each;
  const int64_t most = std::min<int64_t>(ceil_div<int64_t>(pages, kPagedWarps), kMostKeySplits);
  // Of the multiprocessors, in quarters.
  for (const int64_t blocks : {8, 0, 1, 4, 16, 32}) {
    const auto splits = static_cast<int>(std::clamp<int64_t>(
        blocks * multiprocessors / (4 * cache.sequences * cache.kv_heads), 1, most));
    if (std::ranges::count(all, splits, &PagedSplits::splits) == 0) all.push_back({op, splits});
  }
  return all;
}

int64_t workspace_bytes(const PagedSplits& split, int multiprocessors) {
  return split.splits > 1 ? workspace_bytes(split.as_attention(), multiprocessors) : 0;
}

void enqueue(const PagedSplits& split, const Call& call) {
  const ops::PagedKv& cache = split.op.cache;
  PagedProblem<Bf16> problem(split.op, call);
  if (split.splits > 1) problem.split(split.as_attention(), call);
  launch(call.queue, cache.head_size <= 64 ? paged_attention<64> : paged_attention<128>,
         cache.sequences * cache.kv_heads * split.splits, kPagedThreads, problem);
  if (split.splits > 1)
    enqueue_merge(split.as_attention(), call, call.operands[PagedAttention::kO]);
}

}  // namespace accelbench::gpu
