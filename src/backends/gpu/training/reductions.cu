#include <algorithm>

#include "backends/gpu/training/partials.cuh"

namespace accelbench::gpu {
namespace {

using ops::EmbedBackward;
using ops::Reduce;
using ops::SumRows;

constexpr int kReduceThreads = 256;
constexpr int kElementsPerBlock = 16384;

template <typename Combine>
__global__ void __launch_bounds__(kMostThreads)
    combine(const float* partials, int64_t count, float* result) {
  pdl_wait_and_trigger();
  float value = Combine::kStart;
#pragma unroll 8
  for (int64_t i = threadIdx.x; i < count; i += kMostThreads) value = Combine{}(value, partials[i]);
  store_partial<Combine>(value, result);
}

template <typename P, Reduce::Kind kKind>
__global__ void reduce(const P* __restrict__ xs, const P* __restrict__ others, int64_t packets,
                       float* partials) {
  pdl_wait_and_trigger();
  constexpr int kTurns = kElementsPerBlock / P::kSize / kReduceThreads;
  const int64_t first = int64_t{blockIdx.x} * kTurns * kReduceThreads + threadIdx.x;
  float value = 0;
#pragma unroll 8
  for (int turn = 0; turn < kTurns; ++turn) {
    const int64_t at = first + turn * kReduceThreads;
    const P x = at < packets ? xs[at] : P{};
    const P other = kKind == Reduce::Kind::products && at < packets ? others[at] : x;
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) {
      value = kKind == Reduce::Kind::amax  ? fmaxf(value, fabsf(x[i]))
              : kKind == Reduce::Kind::sum ? value + x[i]
                                           : value + x[i] * other[i];
    }
  }
  store_partial<std::conditional_t<kKind == Reduce::Kind::amax, Max, Add>>(value, partials);
}

template <typename P>
auto reducer_for(Reduce::Kind kind) {
  using enum Reduce::Kind;
  return kind == sum        ? reduce<P, sum>
         : kind == squares  ? reduce<P, squares>
         : kind == products ? reduce<P, products>
                            : reduce<P, amax>;
}

constexpr int kStripPackets = 8;
constexpr int kStripRows = 32;
constexpr int kStripLoads = 8;

/// A block takes a narrow strip of columns, all the way down.
template <typename P>
__global__ void __launch_bounds__(kStripPackets* kStripRows)
    sum_rows(SumRows op, ops::ElementAccess access) {
  constexpr int kStripColumns = kStripPackets * P::kSize;
  __shared__ float partial[kStripRows][kStripColumns + 1];
  pdl_wait_and_trigger();
  const int64_t packets = op.cols / P::kSize;
  const int64_t packet = int64_t{blockIdx.x} * kStripPackets + threadIdx.x;
  float sums[P::kSize] = {};
  if (packet < packets) {
    for (int64_t first = threadIdx.y; first < op.rows; first += kStripLoads * kStripRows) {
      P x[kStripLoads] = {};
#pragma unroll
      for (int j = 0; j < kStripLoads; ++j) {
        const int64_t row = first + j * kStripRows;
        if (row < op.rows) x[j] = access.as<P>(SumRows::kX)[row * packets + packet];
      }
#pragma unroll
      for (int i = 0; i < kStripLoads * P::kSize; ++i)
        sums[i % P::kSize] += x[i / P::kSize][i % P::kSize];
    }
  }
#pragma unroll
  for (int i = 0; i < P::kSize; ++i) partial[threadIdx.y][threadIdx.x * P::kSize + i] = sums[i];
  __syncthreads();

  const unsigned own = threadIdx.y * kStripPackets + threadIdx.x;
  const int64_t column = int64_t{blockIdx.x} * kStripColumns + own;
  if (own >= kStripColumns || column >= op.cols) return;
  float sum = op.adds ? access.load(op.sum_dtype, SumRows::kAddend, column) : 0;
#pragma unroll 8
  for (int row = 0; row < kStripRows && row < op.rows; ++row) sum += partial[row][own];
  access.store(op.sum_dtype, SumRows::kSum, column, sum);
}

/// The rows of one id form a linked list, which its first row follows.
struct Link {
  int32_t next;  // past the last row at the list's end
  int32_t is_first;
};

/// A warp for each row. Row numbers are exact as floats.
__global__ void link_repeats(const int32_t* ids, int rows, Link* links) {
  pdl_wait_and_trigger();
  const auto row = static_cast<int>(global_thread() / kWarpSize);
  if (row >= rows) return;
  const int32_t id = ids[row];
  int next = rows;
  float earlier = 0;
#pragma unroll 8
  for (int other = static_cast<int>(threadIdx.x) % kWarpSize; other < rows; other += kWarpSize) {
    const bool same = ids[other] == id;
    if (same && other < row) earlier = 1;
    if (same && other > row) next = min(next, other);
  }
  const float nearest =
      warp_reduce(static_cast<float>(next), [](float a, float b) { return fminf(a, b); });
  earlier = warp_sum(earlier);
  if (threadIdx.x % kWarpSize == 0) links[row] = {static_cast<int32_t>(nearest), earlier == 0};
}

template <typename P>
__global__ void add_linked_rows(EmbedBackward op, ops::ElementAccess access, const Link* links) {
  pdl_wait_and_trigger();
  const int64_t packets = op.cols / P::kSize;
  const int64_t first_row = global_thread() / packets;
  const int64_t packet = global_thread() % packets;
  if (first_row >= op.rows || links[first_row].is_first == 0) return;
  const int64_t table_row =
      op.part.row_of(access.as<int32_t>(EmbedBackward::kIds)[first_row], op.vocabulary);
  if (table_row < 0) return;
  float sums[P::kSize] = {};
  for (int64_t row = first_row; row < op.rows; row = links[row].next) {
    const P d_y = access.as<P>(EmbedBackward::kDY)[row * packets + packet];
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) sums[i] += d_y[i];
  }
  const int64_t at = table_row * op.cols + packet * P::kSize;
#pragma unroll
  for (int i = 0; i < P::kSize; ++i)
    sums[i] = op.scale * sums[i] + access.load(op.table_dtype, EmbedBackward::kDTable, at + i);
#pragma unroll
  for (int i = 0; i < P::kSize; ++i)
    access.store(op.table_dtype, EmbedBackward::kDTable, at + i, sums[i]);
}

int64_t strips_of(const SumRows& op) {
  int64_t strips = 0;
  with_packet(SumRows::kName, op.dtype, op.cols, [&]<typename P>(P /*packet*/) {
    strips = ceil_div<int64_t>(op.cols / P::kSize, kStripPackets);
  });
  return strips;
}

void launch_strips(const SumRows& op, const Queue& queue, const ops::ElementAccess& access) {
  with_packet(SumRows::kName, op.dtype, op.cols, [&]<typename P>(P /*packet*/) {
    launch(queue, sum_rows<P>, strips_of(op), dim3(kStripPackets, kStripRows), op, access);
  });
}

/// A narrow matrix has too few strips to fill the card. So many of its rows then count as one, and
/// a second kernel adds up the parts of that row's sum.
int64_t rows_side_by_side(const SumRows& op, int multiprocessors) {
  constexpr int64_t kBlocksOnEach = 4;
  int64_t rows = std::min(kBlocksOnEach * multiprocessors / strips_of(op),
                          op.rows / (kStripRows * kStripLoads));
  while (rows > 1 && op.rows % rows != 0) --rows;
  return std::max<int64_t>(rows, 1);
}

int64_t blocks_of(const Reduce& op) { return ceil_div<int64_t>(op.elements, kElementsPerBlock); }

}  // namespace

template <typename Combine>
void combine_partials(const Call& call, const float* partials, int64_t count, int result_slot) {
  if (partials != nullptr)
    launch(call.queue, combine<Combine>, 1, kMostThreads, partials, count,
           call.operand<float>(result_slot));
}
template void combine_partials<Add>(const Call&, const float*, int64_t, int);
template void combine_partials<Max>(const Call&, const float*, int64_t, int);

int64_t workspace_bytes(const Reduce& op, int /*multiprocessors*/) {
  return blocks_of(op) * size_of(DType::fp32);
}

void enqueue(const Reduce& op, const Call& call) {
  const bool aligned = (reinterpret_cast<uintptr_t>(call.operands[Reduce::kX]) |
                        reinterpret_cast<uintptr_t>(call.operands[Reduce::kOther])) %
                           16 ==
                       0;
  with_packet(Reduce::kName, op.dtype, aligned ? op.elements : 1, [&]<typename P>(P /*packet*/) {
    launch(call.queue, reducer_for<P>(op.kind), blocks_of(op), kReduceThreads,
           call.operand<P>(Reduce::kX), call.operand<P>(Reduce::kOther), op.elements / P::kSize,
           partials_of(call));
  });
  const auto finish = op.kind == Reduce::Kind::amax ? combine_partials<Max> : combine_partials<Add>;
  finish(call, partials_of(call), blocks_of(op), Reduce::kResult);
}

int64_t workspace_bytes(const SumRows& op, int multiprocessors) {
  const int64_t rows = rows_side_by_side(op, multiprocessors);
  return rows > 1 ? rows * op.cols * size_of(DType::fp32) : 0;
}

void enqueue(const SumRows& op, const Call& call) {
  const int64_t rows = rows_side_by_side(op, call.queue.multiprocessors);
  if (rows == 1) return launch_strips(op, call.queue, call.elements());
  ops::ElementAccess first = call.elements();
  ops::ElementAccess second = first;
  first.operands[SumRows::kSum] = second.operands[SumRows::kX] = call.workspace;
  launch_strips({op.dtype, DType::fp32, op.rows / rows, op.cols * rows}, call.queue, first);
  launch_strips({DType::fp32, op.sum_dtype, rows, op.cols, op.adds}, call.queue, second);
}

int64_t workspace_bytes(const EmbedBackward& op, int /*multiprocessors*/) {
  return op.rows * static_cast<int64_t>(sizeof(Link));
}

void enqueue(const EmbedBackward& op, const Call& call) {
  auto* links = reinterpret_cast<Link*>(call.workspace);
  launch(call.queue, link_repeats, ceil_div<int64_t>(op.rows * kWarpSize, kReduceThreads),
         kReduceThreads, call.operand<int32_t>(EmbedBackward::kIds), static_cast<int>(op.rows),
         links);
  with_packet(EmbedBackward::kName, op.dtype, op.cols, [&]<typename P>(P /*packet*/) {
    launch(call.queue, add_linked_rows<P>,
           ceil_div<int64_t>(op.rows * op.cols / P::kSize, kReduceThreads), kReduceThreads, op,
           call.elements(), links);
  });
}

}  // namespace accelbench::gpu
