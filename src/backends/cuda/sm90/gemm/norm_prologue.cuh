#pragma once

// A norm inside the GEMM that follows it. The tokens pass through registers, where they take the
// gain and give their moments. The rest of the norm is linear, so the epilogue applies it to the
// accumulator.
//
// That subtracts the mean twice over, in `E[x²] - mean²` and in `w · (x ⊙ gain) - mean (w · gain)`,
// and both cancel when the mean is large beside the spread. So a LayerNorm, which no shift changes,
// first subtracts a pivot from each row: the mean of its first 64 values. In a row of k values that
// is never more than sqrt(k / 64) standard deviations from the true mean.

#include "backends/cuda/sm90/gemm/problem.cuh"
#include "backends/cuda/sm90/ptx/wgmma.cuh"

namespace accelbench::sm90 {

/// A warp's 16 tokens, a step at a time.
template <Norm kNorm>
class NormPrologue {
  using XTile = SharedTile<Bf16, 2 * kMmaRows>;
  using Tokens = RegisterTile<XTile::kPanelColumns>;
  /// Even pairs are of the thread's upper row, and odd ones of its lower.
  static constexpr int kPairs = 4 * Tokens::kSlices;

 public:
  /// The A operand of the step's MMAs.
  Tokens operand;
  /// After `finish`, a row's accumulator becomes `value * factor + shift * of_gain + constant`.
  float factor[2];
  float shift[2];

  __device__ NormPrologue(int first_row, uint32_t gains_address)
      : first_row_(first_row), next_gains_(gains_address + lane() / 8 * 16) {}

  /// The first MMA waits for this, and a rough pivot will do, so both rows are summed at once in
  /// bf16.
  __device__ void choose_pivots(XTile first_step) {
    const Tokens first = load(first_step);
    const auto sum_of_four = [&](int i) {
      return add_pairs(add_pairs(first.pairs[i], first.pairs[i + 4]),
                       add_pairs(first.pairs[i + 8], first.pairs[i + 12]));
    };
    const uint32_t upper = add_pairs(sum_of_four(0), sum_of_four(2));
    const uint32_t lower = add_pairs(sum_of_four(1), sum_of_four(3));
    uint32_t sums = add_pairs(__byte_perm(upper, lower, 0x5410), __byte_perm(upper, lower, 0x7632));
    sums = add_pairs(sums, __shfl_xor_sync(~0U, sums, 1));
    sums = add_pairs(sums, __shfl_xor_sync(~0U, sums, 2));
    constexpr float kShare = 1.0F / XTile::kPanelColumns;
    const uint32_t means = multiply_pairs(sums, gpu::pack_bf16(kShare, kShare));
    pivots_[0] = __byte_perm(means, 0, 0x1010);
    pivots_[1] = __byte_perm(means, 0, 0x3232);
  }

  /// The steps must come in order. This reads one's tokens while the MMAs of the one before run.
  __device__ void prepare_operand(XTile x) {
    tokens_ = load(x);
    uint32_t gains[kPairs / 2];
    load_matrices(next_gains_, gains);
    load_matrices(next_gains_ + kSwizzleBytes / 2, gains + 4);
    next_gains_ += kSwizzleBytes;
    auto& pairs = tokens_.pairs;
    if constexpr (kNorm == Norm::layer) {
#pragma unroll
      for (int i = 0; i < kPairs; ++i) pairs[i] = subtract_pairs(pairs[i], pivots_[i % 2]);
    }
    wgmma_wait<0>();
    operand.pin();
#pragma unroll
    for (int i = 0; i < kPairs; ++i)
      operand.pairs[i] = kNorm == Norm::rms ? fma_pairs(pairs[i], gains[i / 2], pairs[i])
                                            : multiply_pairs(pairs[i], gains[i / 2]);
    operand.pin();
  }

  /// Adds the last prepared step. A variance is a difference, which would magnify the rounding of
  /// its terms, so those are summed in fp32.
  __device__ void add_to_moments() {
    const auto& pairs = tokens_.pairs;
    if constexpr (kNorm == Norm::layer) {
#pragma unroll
      for (int i = 0; i < 2 * kPairs; ++i) {
        const float value = half_of(pairs[i / 2], i % 2);
        totals_[i / 2 % 4] += value;
        squares_[i / 2 % 4] += value * value;
      }
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        squares_[i] += sum_of_squares(pairs[i], pairs[i + 4], pairs[i + 8], pairs[i + 12]);
    }
  }

  __device__ void finish(const GemmProblem& p) {
    add_to_moments();
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float mean = kNorm == Norm::layer ? sum_of_row(totals_, row) * p.inverse_k : 0;
      const float variance = fmaxf(sum_of_row(squares_, row) * p.inverse_k - mean * mean, 0);
      factor[row] = inverse_rms(variance, p.epsilon);
      shift[row] = -mean * factor[row];
    }
  }

 private:
  __device__ Tokens load(XTile x) const {
    Tokens tokens;
#pragma unroll
    for (int slice = 0; slice < Tokens::kSlices; ++slice)
      x.load_fragment(first_row_, slice, &tokens.pairs[4 * slice]);
    return tokens;
  }

  __device__ static float sum_of_row(const float (&parts)[4], int row) {
    return quad_sum(parts[row] + parts[row + 2]);
  }

  int first_row_;
  uint32_t next_gains_;
  Tokens tokens_;
  uint32_t pivots_[2];
  float squares_[4] = {};
  float totals_[4] = {};
};

}  // namespace accelbench::sm90
