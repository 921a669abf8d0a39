#pragma once

// All that a Linear op does after its GEMM. It works on pairs of columns, `span` apart: a gate and
// its up projection, or partners in RoPE.

#include <algorithm>

#include "backends/gpu/kernels.hpp"
#include "backends/gpu/packet.cuh"

namespace accelbench::gpu {

class Epilogue {
  using Linear = ops::Linear;

 public:
  /// Operands that the op lacks are null.
  Epilogue(const Linear& op, const Call& call)
      : x_scale_(op.x_dtype() == DType::fp8 ? call.operand<float>(Linear::kXScale) : nullptr),
        w_scale_(op.dtype == DType::fp8 ? call.operand<float>(Linear::kWScale) : nullptr),
        bias_(op.bias ? call.operand<Bf16>(Linear::kBias) : nullptr),
        residual_(op.residual_rows > 0 ? call.operand<Bf16>(Linear::kResidual) : nullptr),
        rope_table_(op.positions > 0 ? call.operand<float>(Linear::kRopeTable) : nullptr),
        y_(call.operand<Bf16>(Linear::kY)),
        keys_(op.kv_cols > 0 ? call.operand<Bf16>(Linear::kKeys) : nullptr),
        values_(op.kv_cols > 0 ? call.operand<Bf16>(Linear::kValues) : nullptr),
        y_rows_(op.rows_of_y()),
        kv_rows_(op.rows_of_kv()),
        n_(static_cast<int>(op.n)),
        span_(static_cast<int>(span_of(op))),
        y_cols_(static_cast<int>(op.y_cols())),
        kv_cols_(static_cast<int>(op.kv_cols)),
        period_(static_cast<int>(std::max(op.residual_rows, op.positions))),
        inverse_k_(1 / static_cast<float>(op.k)),
        epsilon_(op.epsilon),
        form_(ops::SigmoidForm::of(op.activation.value_or(ops::Activation::gelu))),
        normalises_(op.normalise),
        activates_(op.activation.has_value()),
        gated_(op.gated) {}

  static int64_t span_of(const Linear& op) { return (op.positions > 0 ? op.head_size : op.n) / 2; }

  __device__ bool normalises() const { return normalises_; }
  __device__ int pairs() const { return n_ / 2; }
  /// `half` is 0 for a pair's first column, and 1 for its second.
  __device__ int column_of(int pair, int half) const {
    return pair + ((pair < span_ ? 0 : pair / span_) + half) * span_;
  }

  /// What `kWidth` consecutive pairs of a row need from memory, which can be loaded ahead.
  template <int kWidth>
  struct Operands {
    float x_scale = 1;
    Packet<float, kWidth> w_scale[2] = {};
    Packet<Bf16, kWidth> bias[2] = {};
    Packet<Bf16, kWidth> residual[2] = {};
  };

  template <int kWidth>
  __device__ Operands<kWidth> load(int row, int pair) const {
    Operands<kWidth> operands;
    if (x_scale_ != nullptr) operands.x_scale = x_scale_[row];
    if (w_scale_ != nullptr) load_pair(operands.w_scale, w_scale_, pair);
    if (bias_ != nullptr) load_pair(operands.bias, bias_, pair);
    if (residual_ != nullptr)
      load_pair(operands.residual, residual_ + within_period(row) * n_, pair);
    return operands;
  }

  /// Takes those pairs' sums, and the sum of the row's squares in `x`, and stores the results.
  template <int kWidth>
  __device__ void finish(int row, int pair, float (&sums)[2][kWidth], float squares,
                         const Operands<kWidth>& operands) const {
    const int columns[2] = {column_of(pair, 0), column_of(pair, 1)};
    const float factor = normalises_ ? rsqrtf(squares * inverse_k_ + epsilon_) : operands.x_scale;
    for_each(sums, [&](float& sum) { sum *= factor; });
    if (w_scale_ != nullptr)
      combine(sums, operands.w_scale, [](float sum, float scale) { return sum * scale; });
    const auto add = [](float sum, float term) { return sum + term; };
    if (bias_ != nullptr) combine(sums, operands.bias, add);
    if (gated_) {
      return store<kWidth>(row, columns[0],
                           [&](int i) { return activate(sums[0][i]) * sums[1][i]; });
    }
    if (activates_) for_each(sums, [&](float& sum) { sum = activate(sum); });
    if (residual_ != nullptr) combine(sums, operands.residual, add);
    if (rope_table_ != nullptr && columns[0] < n_ - kv_cols_) rotate(sums, row, pair);
#pragma unroll
    for (int half = 0; half < 2; ++half)
      store<kWidth>(row, columns[half], [&](int i) { return sums[half][i]; });
  }

 private:
  template <int kWidth, typename Use>
  __device__ static void for_each(float (&sums)[2][kWidth], Use use) {
#pragma unroll
    for (int i = 0; i < 2 * kWidth; ++i) use(sums[i / kWidth][i % kWidth]);
  }

  template <int kWidth, typename T>
  __device__ void load_pair(Packet<T, kWidth> (&to)[2], const T* row, int pair) const {
#pragma unroll
    for (int half = 0; half < 2; ++half)
      to[half] = *reinterpret_cast<const Packet<T, kWidth>*>(row + column_of(pair, half));
  }

  template <int kWidth, typename T, typename Combine>
  __device__ static void combine(float (&sums)[2][kWidth], const Packet<T, kWidth> (&with)[2],
                                 Combine combined) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
#pragma unroll
      for (int i = 0; i < kWidth; ++i) sums[half][i] = combined(sums[half][i], with[half][i]);
    }
  }

  // A division is slow beside the rest, and one sample needs none.
  __device__ int64_t within_period(int row) const { return row < period_ ? row : row % period_; }
  __device__ static int64_t offset_in(ops::Rows rows, int row) {
    return row < rows.group ? row * rows.stride : rows.offset(row);
  }

  __device__ float activate(float x) const { return x * sigmoid_at(form_, x); }

  template <int kWidth>
  __device__ void rotate(float (&sums)[2][kWidth], int row, int pair) const {
    const auto angles = *reinterpret_cast<const Packet<float, 2 * kWidth>*>(
        rope_table_ + 2 * (within_period(row) * span_ + pair % span_));
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      const float first = sums[0][i];
      sums[0][i] = first * angles[2 * i] - sums[1][i] * angles[2 * i + 1];
      sums[1][i] = sums[1][i] * angles[2 * i] + first * angles[2 * i + 1];
    }
  }

  template <int kWidth, typename Element>
  __device__ void store(int row, int column, Element element) const {
    const int of_kv = column - y_cols_;
    Bf16* to = y_ + offset_in(y_rows_, row) + column;
    if (of_kv >= 0)
      to = (of_kv < kv_cols_ ? keys_ + of_kv : values_ + (of_kv - kv_cols_)) +
           offset_in(kv_rows_, row);
    *reinterpret_cast<Packet<Bf16, kWidth>*>(to) = Packet<Bf16, kWidth>::of(element);
  }

  const float* x_scale_;
  const float* w_scale_;
  const Bf16* bias_;
  const Bf16* residual_;
  const float* rope_table_;
  Bf16* y_;
  Bf16* keys_;
  Bf16* values_;
  ops::Rows y_rows_;
  ops::Rows kv_rows_;
  int n_;
  int span_;
  int y_cols_;
  int kv_cols_;
  /// Of the residual's rows or of RoPE's, which never go together.
  int period_;
  float inverse_k_;
  float epsilon_;
  ops::SigmoidForm form_;
  bool normalises_;
  bool activates_;
  bool gated_;
};

}  // namespace accelbench::gpu
