#pragma once

#include "backends/cuda/sm90/ptx/wgmma.cuh"

namespace accelbench::sm90 {

using gpu::power_of_two;

/// A softmax taken a step of keys at a time, for a thread's two rows. Exponents are base 2.
class OnlineSoftmax {
 public:
  /// Turns scores into probabilities that are not yet normalised. The first `skipped` keys get
  /// none, and `visible` counts each row's keys after those.
  template <int kKeys>
  __device__ void exponentiate(Accumulator<kKeys>& scores, int skipped, const int (&visible)[2],
                               float scale) {
    mask(scores, skipped, visible);
    follow_maxima(scores, scale);
    weigh(scores, scale, sum_);
  }

  /// The same for a later step, which seldom needs a new shift, and so does not look for its
  /// maxima. Returns false if the probabilities came out too large, or overflowed. The scores are
  /// then lost, and the warp must find them again for `exponentiate`.
  template <int kKeys>
  __device__ bool try_with_same_shift(Accumulator<kKeys>& scores, int skipped,
                                      const int (&visible)[2], float scale) {
    constexpr float kLargestSum = 0x1p20F;
    mask(scores, skipped, visible);
    float sums[2] = {sum_[0], sum_[1]};
    weigh(scores, scale, sums);
    if (__all_sync(0xFFFFFFFF, sums[0] - sum_[0] + (sums[1] - sum_[1]) < kLargestSum) == 0)
      return false;
    sum_[0] = sums[0];
    sum_[1] = sums[1];
    return true;
  }

  /// Brings the output of earlier steps to the last step's shift.
  template <int kColumns>
  __device__ void rescale(Accumulator<kColumns>& output) const {
    if (__any_sync(0xFFFFFFFF, correction_[0] != 1 || correction_[1] != 1) == 0) return;
#pragma unroll
    for (int i = 0; i < output.kSize; ++i) output[i] *= correction_[output.row_of(i)];
  }

  __device__ void finish() {
    for (float& sum : sum_) sum = quad_sum(sum);
  }

  // After `finish`. A row that saw no key has no weight, and an LSE of minus infinity.
  __device__ float inverse_sum(int row) const {
    return sum_[row] == 0 ? 0 : __fdividef(1, sum_[row]);
  }
  __device__ float lse(int row) const { return shift_[row] + __log2f(sum_[row]); }

 private:
  // Finite, so that a row with nothing visible yet gives zeros and not NaN.
  static constexpr float kLowest = -1e30F;
  /// Probabilities may reach 2 to this power before the shift follows, so few steps rescale.
  static constexpr float kHeadroom = 8;

  template <int kKeys>
  __device__ static void mask(Accumulator<kKeys>& scores, int skipped, const int (&visible)[2]) {
    using S = Accumulator<kKeys>;
    if (skipped > 0 || min(visible[0], visible[1]) < kKeys) {
#pragma unroll
      for (int i = 0; i < S::kSize; ++i)
        scores[i] = static_cast<unsigned>(S::column_of(i) - skipped) <
                            static_cast<unsigned>(max(visible[S::row_of(i)], 0))
                        ? scores[i]
                        : -INFINITY;
    }
  }

  template <int kKeys>
  __device__ void follow_maxima(const Accumulator<kKeys>& scores, float scale) {
    using S = Accumulator<kKeys>;
    float maxima[2] = {-INFINITY, -INFINITY};
#pragma unroll
    for (int i = 0; i < S::kSize; ++i)
      maxima[S::row_of(i)] = fmaxf(maxima[S::row_of(i)], scores[i]);
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      maxima[row] = fmaxf(maxima[row], gpu::shuffle_xor(maxima[row], 1));
      maxima[row] = fmaxf(maxima[row], gpu::shuffle_xor(maxima[row], 2));
      const float wanted = maxima[row] * scale;
      const float shift = wanted > shift_[row] + kHeadroom ? wanted : shift_[row];
      correction_[row] = power_of_two(shift_[row] - shift);
      shift_[row] = shift;
      sum_[row] *= correction_[row];
    }
  }

  template <int kKeys>
  __device__ void weigh(Accumulator<kKeys>& scores, float scale, float (&sums)[2]) const {
    using S = Accumulator<kKeys>;
#pragma unroll
    for (int i = 0; i < S::kSize; ++i) {
      scores[i] = power_of_two(scores[i] * scale - shift_[S::row_of(i)]);
      sums[S::row_of(i)] += scores[i];
    }
  }

  float shift_[2] = {kLowest, kLowest};
  float sum_[2] = {0, 0};
  float correction_[2] = {1, 1};
};

/// Turns the LSEs of a row's parts into their weights in the merge, and returns the row's LSE.
template <int kParts>
__device__ float merge_weights(float (&lses)[kParts], float& inverse_total) {
  float maximum = -INFINITY;
#pragma unroll
  for (const float lse : lses) maximum = fmaxf(maximum, lse);
  float total = 0;
#pragma unroll
  for (float& lse : lses) total += lse = power_of_two(lse - maximum);
  inverse_total = __fdividef(1, total);
  return maximum + __log2f(total);
}

}  // namespace accelbench::sm90
