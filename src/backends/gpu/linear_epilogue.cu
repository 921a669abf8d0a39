#include "backends/gpu/linear_epilogue.cuh"
#include "backends/gpu/reduce.cuh"

// The epilogue as a kernel of its own, after the library's GEMM. A block takes part of a row, and a
// thread a packet of pairs.
namespace accelbench::gpu {
namespace {

constexpr int kEpilogueWidth = kPacketWidth<Bf16>;

__global__ void linear_epilogue(GRID_CONSTANT Epilogue epilogue, const Packet<Bf16>* product,
                                const Packet<Bf16>* x, int x_packets, int blocks_per_row) {
  pdl_wait_and_trigger();
  const int row = static_cast<int>(blockIdx.x) / blocks_per_row;
  float squares[1] = {0};
  if (epilogue.normalises()) {
    for (auto i = static_cast<int>(threadIdx.x); i < x_packets; i += static_cast<int>(blockDim.x))
      squares[0] += sum_of_squares(Packet<Bf16>(x[int64_t{row} * x_packets + i]));
    row_sums(squares);
  }
  const int pair =
      static_cast<int>(blockIdx.x % blocks_per_row * blockDim.x + threadIdx.x) * kEpilogueWidth;
  if (pair >= epilogue.pairs()) return;
  float sums[2][kEpilogueWidth];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const Packet<Bf16> packet =
        product[(int64_t{row} * 2 * epilogue.pairs() + epilogue.column_of(pair, half)) /
                kEpilogueWidth];
#pragma unroll
    for (int i = 0; i < kEpilogueWidth; ++i) sums[half][i] = packet[i];
  }
  epilogue.finish(row, pair, sums, squares[0], epilogue.load<kEpilogueWidth>(row, pair));
}

}  // namespace

bool has_fused_epilogue(const ops::Linear& op) {
  // An op with any other setting is left to its definition.
  const ops::Linear known{.dtype = op.dtype,
                          .m = op.m,
                          .n = op.n,
                          .k = op.k,
                          .normalise = op.normalise,
                          .epsilon = op.epsilon,
                          .bias = op.bias,
                          .activation = op.activation,
                          .gated = op.gated,
                          .residual_rows = op.residual_rows,
                          .kv_cols = op.kv_cols,
                          .positions = op.positions,
                          .head_size = op.head_size,
                          .y_rows = op.y_rows,
                          .kv_rows = op.kv_rows,
                          .weight_only = op.weight_only};
  const ops::Rows y = op.rows_of_y();
  const ops::Rows kv = op.rows_of_kv();
  const auto in_packets = [](auto... lengths) { return ((lengths % kEpilogueWidth == 0) && ...); };
  return op == known && op.result_dtype() == DType::bf16 && op.n % 2 == 0 &&
         op.head_size % 2 == 0 && std::max({op.m, op.n, op.k}) <= INT32_MAX / 2 &&
         in_packets(Epilogue::span_of(op), op.normalise ? op.k : 0, op.kv_cols, y.stride,
                    y.group_stride, kv.stride, kv.group_stride);
}

void enqueue(const LinearEpilogue& step, const Call& call) {
  constexpr int kMostEpilogueThreads = 256;
  const ops::Linear& op = step.op;
  const auto packets = static_cast<int>(op.n / 2 / kEpilogueWidth);
  const int blocks_per_row = ceil_div(packets, kMostEpilogueThreads);
  launch(call.queue, linear_epilogue, op.m * blocks_per_row,
         round_up(ceil_div(packets, blocks_per_row), kWarpSize), Epilogue(op, call),
         call.operand<Packet<Bf16>>(LinearEpilogue::kProduct),
         call.operand<Packet<Bf16>>(ops::Linear::kX), static_cast<int>(op.k / kEpilogueWidth),
         blocks_per_row);
}

}  // namespace accelbench::gpu
