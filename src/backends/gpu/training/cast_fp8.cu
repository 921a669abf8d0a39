#include "backends/gpu/training/activate.cuh"
#include "backends/gpu/training/partials.cuh"

// A thread takes a square of 8 x 8 elements and transposes it in registers. The block's squares
// change places through shared memory, so that both results are written in whole cache lines.
namespace accelbench::gpu {
namespace {

constexpr int kSquare = 8;
constexpr int kSquaresAcross = 16;
constexpr int kTile = kSquare * kSquaresAcross;
constexpr int kCastThreads = kSquaresAcross * kSquaresAcross;

/// A thread's square in fp8, row by row.
using Square = uint2[kSquare];
/// A block's tile in fp8, column by column.
using TileColumns = uint2[kTile][kSquaresAcross];

struct CastTensors {
  const std::byte* x;
  const float* amax;
  uint2* y;           // null if not wanted
  uint2* transposed;  // likewise
  int64_t rows;
  int64_t cols;  // of `x`, or of its gate
  float format_max;
};

/// Transposes 4 x 4 bytes.
__device__ void transpose(uint32_t a, uint32_t b, uint32_t c, uint32_t d, uint32_t (&to)[4]) {
  const uint32_t ab_low = __byte_perm(a, b, 0x5140);
  const uint32_t ab_high = __byte_perm(a, b, 0x7362);
  const uint32_t cd_low = __byte_perm(c, d, 0x5140);
  const uint32_t cd_high = __byte_perm(c, d, 0x7362);
  to[0] = __byte_perm(ab_low, cd_low, 0x5410);
  to[1] = __byte_perm(ab_low, cd_low, 0x7632);
  to[2] = __byte_perm(ab_high, cd_high, 0x5410);
  to[3] = __byte_perm(ab_high, cd_high, 0x7632);
}

/// Where a block's tile lies, and this thread's square in it.
class CastTile {
 public:
  __device__ explicit CastTile(const CastTensors& t)
      : rows_(t.rows),
        cols_(t.cols),
        across_(threadIdx.x % kSquaresAcross),
        down_(threadIdx.x / kSquaresAcross) {
    const auto tiles_across = static_cast<unsigned>(ceil_div<int64_t>(cols_, kTile));
    const unsigned tiles_above = blockIdx.x / tiles_across;
    top_ = int64_t{tiles_above} * kTile;
    left_ = int64_t{blockIdx.x - tiles_above * tiles_across} * kTile;
    rows_inside_ = first_col() < cols_ ? within_square(rows_ - first_row()) : 0;
  }

  /// Whether that row of the square lies in the matrix.
  __device__ bool has(int r) const { return r < rows_inside_; }

  /// The square's rows, of eight elements each.
  template <typename Eight>
  struct Rows {
    Eight* first;
    unsigned stride;

    __device__ Eight& operator[](int r) const { return first[uint64_t{stride} * r]; }
  };
  /// In one of so many matrices that lie side by side.
  template <typename Eight>
  __device__ Rows<Eight> in(Eight* all, int matrices = 1, int which = 0) const {
    return {all + (first_row() * matrices + which) * eights(cols_) + eights(first_col()),
            static_cast<unsigned>(matrices * eights(cols_))};
  }

  /// Every thread of the block calls it.
  __device__ void store_transposed(const Square& square, TileColumns& columns, uint2* to) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const auto word = [&](int r) { return half == 0 ? square[r].x : square[r].y; };
      uint32_t upper[4];
      uint32_t lower[4];
      transpose(word(0), word(1), word(2), word(3), upper);
      transpose(word(4), word(5), word(6), word(7), lower);
      // The exclusive or spreads neighbouring threads over the banks.
#pragma unroll
      for (int c = 0; c < 4; ++c)
        columns[across_ * kSquare + half * 4 + c][down_ ^ across_] = {upper[c], lower[c]};
    }
    __syncthreads();
    const int64_t row = top_ + across_ * kSquare;
    const int64_t column = left_ + down_ * kSquare;
    if (row >= rows_ || column >= cols_) return;
    const Rows<uint2> turned{to + column * eights(rows_) + eights(row),
                             static_cast<unsigned>(eights(rows_))};
#pragma unroll
    for (int c = 0; c < kSquare; ++c) turned[c] = columns[down_ * kSquare + c][across_ ^ down_];
  }

 private:
  /// Without a signed division's corrections.
  __device__ static int64_t eights(int64_t elements) { return elements >> 3; }
  __device__ static int within_square(int64_t rows) {
    return rows < 0 ? 0 : rows < kSquare ? static_cast<int>(rows) : kSquare;
  }
  __device__ int64_t first_row() const { return top_ + down_ * kSquare; }
  __device__ int64_t first_col() const { return left_ + across_ * kSquare; }

  int64_t rows_;
  int64_t cols_;
  unsigned across_;
  unsigned down_;
  int64_t top_;
  int64_t left_;
  int rows_inside_;
};

struct AsItIs {
  using Stored = uint2;
  __device__ explicit AsItIs(const CastTensors& /*t*/) {}
  __device__ uint2 operator()(uint2 bytes) const { return bytes; }
};

template <DType kTo>
struct Quantise {
  using Stored = Packet<Bf16>;
  float factor;

  __device__ explicit Quantise(const CastTensors& t) : factor(t.format_max / *t.amax) {}
  __device__ uint2 operator()(const Stored& x) const { return {four(x, 0), four(x, 4)}; }
  __device__ uint32_t four(const Stored& x, int i) const {
    const float4 scaled{x[i] * factor, x[i + 1] * factor, x[i + 2] * factor, x[i + 3] * factor};
    return kTo == DType::fp8 ? pack_fp8(scaled) : pack_fp8_e5m2(scaled);
  }
};

template <typename Convert>
__global__ void __launch_bounds__(kCastThreads) cast_fp8(CastTensors t) {
  using Stored = typename Convert::Stored;
  __shared__ TileColumns columns;
  pdl_wait_and_trigger();
  const CastTile tile(t);
  const auto xs = tile.in(reinterpret_cast<const Stored*>(t.x));
  Stored held[kSquare] = {};
#pragma unroll
  for (int r = 0; r < kSquare; ++r) {
    if (tile.has(r)) held[r] = xs[r];
  }
  const Convert convert(t);
  Square square;
#pragma unroll
  for (int r = 0; r < kSquare; ++r) {
    square[r] = convert(held[r]);
    if (t.y != nullptr && tile.has(r)) tile.in(t.y)[r] = square[r];
  }
  if (t.transposed != nullptr) tile.store_transposed(square, columns, t.transposed);
}

/// A gated backward pass has two results, the gate's gradient and `up`'s. A thread loads half of
/// its square at a time, which leaves registers for two blocks on a multiprocessor.
template <ops::Activation kActivation, bool kGated, bool kBackward>
__global__ void __launch_bounds__(kCastThreads, 2)
    cast_activation(CastTensors t, const Packet<Bf16>* d_ys, float* partials) {
  using P = Packet<Bf16>;
  constexpr int kInputs = kGated ? 2 : 1;
  constexpr int kResults = kBackward ? kInputs : 1;
  constexpr int kAtOnce = kSquare / 2;
  __shared__ TileColumns columns;
  pdl_wait_and_trigger();
  const CastTile tile(t);
  const Quantise<kBackward ? DType::fp8_e5m2 : DType::fp8> quantise(t);
  RunningAmax<true> amax;
  Square squares[kResults];
#pragma unroll
  for (int first = 0; first < kSquare; first += kAtOnce) {
    P x[kAtOnce][kInputs] = {};
    P d_y[kAtOnce] = {};
#pragma unroll
    for (int r = 0; r < kAtOnce; ++r) {
      if (!tile.has(first + r)) continue;
#pragma unroll
      for (int i = 0; i < kInputs; ++i)
        x[r][i] = tile.in(reinterpret_cast<const P*>(t.x), kInputs, i)[first + r];
      if constexpr (kBackward) d_y[r] = tile.in(d_ys)[first + r];
    }
#pragma unroll
    for (int r = 0; r < kAtOnce; ++r) {
      const P up = kGated ? x[r][kInputs - 1] : ones<P>();
      const auto finish = [&](int which, const P& result) {
        squares[which][first + r] = quantise(amax.note(result));
        if (t.y != nullptr && tile.has(first + r))
          tile.in(t.y, kResults, which)[first + r] = squares[which][first + r];
      };
      if constexpr (kBackward) {
        const ActivationGradients<kActivation, P> gradients(x[r][0], d_y[r]);
        finish(0, gradients.of_x(up));
        if constexpr (kGated) finish(1, gradients.of_up());
      } else {
        finish(0, activated<kActivation>(x[r][0], up));
      }
    }
  }
  if (partials != nullptr) amax.store(partials);
  if (t.transposed == nullptr) return;
#pragma unroll
  for (int i = 0; i < kResults; ++i) {
    if (i > 0) __syncthreads();
    tile.store_transposed(squares[i], columns, t.transposed + i * t.cols * t.rows / kSquare);
  }
}

template <typename Op>
int64_t cast_tiles(const Op& op) {
  return ceil_div<int64_t>(op.rows, kTile) * ceil_div<int64_t>(op.cols, kTile);
}

template <typename Op>
CastTensors tensors_of_cast(const Op& op, DType to, const Call& call) {
  return {.x = call.operands[Op::kX],
          .amax = call.operand<float>(Op::kAmax),
          .y = op.plain ? call.operand<uint2>(Op::kY) : nullptr,
          .transposed = op.transposed ? call.operand<uint2>(Op::kTransposed) : nullptr,
          .rows = op.rows,
          .cols = op.cols,
          .format_max = largest_of(to)};
}

}  // namespace

void enqueue(const ops::CastFp8& op, const Call& call) {
  const auto kernel = op.from == op.to      ? cast_fp8<AsItIs>
                      : op.to == DType::fp8 ? cast_fp8<Quantise<DType::fp8>>
                                            : cast_fp8<Quantise<DType::fp8_e5m2>>;
  launch(call.queue, kernel, cast_tiles(op), kCastThreads, tensors_of_cast(op, op.to, call));
}

int64_t workspace_bytes(const ops::CastActivation& op, int /*multiprocessors*/) {
  return op.finds_new_amax ? cast_tiles(op) * size_of(DType::fp32) : 0;
}

void enqueue(const ops::CastActivation& op, const Call& call) {
  float* partials = partials_of(call, op.finds_new_amax);
  with_activation(op.activation, op.gated, [&]<ops::Activation kActivation, bool kGated>() {
    launch(call.queue,
           op.backward ? cast_activation<kActivation, kGated, true>
                       : cast_activation<kActivation, kGated, false>,
           cast_tiles(op), kCastThreads, tensors_of_cast(op, op.second().to, call),
           call.operand<Packet<Bf16>>(ops::CastActivation::kDY), partials);
  });
  combine_partials<Max>(call, partials, cast_tiles(op), ops::CastActivation::kNewAmax);
}

}  // namespace accelbench::gpu
