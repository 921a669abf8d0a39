#include "backends/gpu/training/shares.cuh"

namespace accelbench::gpu {
namespace {

using Op = ops::AdamW;

constexpr int kThreads = 256;

/// A thread takes one 16-byte packet of the moments, and as many elements of the rest.
constexpr int width_for(DType moment_dtype) { return static_cast<int>(16 / size_of(moment_dtype)); }

template <int kWidth>
struct alignas(2 * kWidth) Remainders {
  int16_t of[kWidth];
};

template <typename Weight, typename Gradient, typename Moment>
__global__ void __launch_bounds__(kThreads) adamw(Op op, ops::ElementAccess at, float* shares) {
  constexpr int kWidth = kPacketWidth<Moment>;
  constexpr bool kAtRandom = std::is_same_v<Moment, Bf16>;
  constexpr bool kHasRemainder = std::is_same_v<Weight, Bf16> && !kAtRandom;
  using Weights = Packet<Weight, kWidth>;
  using Moments = Packet<Moment>;
  follow_predecessor();
  const int64_t index = global_thread();
  float squares = 0;
  if (index < op.elements / kWidth) {
    const auto gradient = at.as<Packet<Gradient, kWidth>>(Op::kGradient)[index];
    const auto weight = at.as<Weights>(Op::kWeight)[index];
    const auto mean = at.as<Moments>(Op::kMean)[index];
    const auto variance = at.as<Moments>(Op::kVariance)[index];
    Remainders<kWidth> remainder{};
    if constexpr (kHasRemainder) remainder = at.as<Remainders<kWidth>>(Op::kRemainder)[index];
    const Op::Progress now = *at.as<Op::Progress>(Op::kProgress);
    const float clip = op.clip_factor(at.as<float>(Op::kSquares));

    Op::Element next[kWidth];
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      squares += gradient[i] * gradient[i];
      const float master = Op::master_of(weight[i], remainder.of[i]);
      next[i] = op.updated({master, mean[i], variance[i]}, clip * gradient[i], now);
      if constexpr (kAtRandom)
        next[i] = Op::rounded_at_random(next[i], index * kWidth + i, now.step);
      if constexpr (kHasRemainder) {
        remainder.of[i] = Op::remainder_of(next[i].weight);
        next[i].weight = Op::weight_of(next[i].weight);
      }
    }
    at.as<Weights>(Op::kWeight)[index] = Weights::of([&](int i) { return next[i].weight; });
    at.as<Moments>(Op::kMean)[index] = Moments::of([&](int i) { return next[i].mean; });
    at.as<Moments>(Op::kVariance)[index] = Moments::of([&](int i) { return next[i].variance; });
    if constexpr (kHasRemainder) at.as<Remainders<kWidth>>(Op::kRemainder)[index] = remainder;
  }
  leave_share<Add>(squares, shares);
}

int64_t blocks_of(const Op& op) {
  return ceil_div<int64_t>(op.elements / width_for(op.moment_dtype), kThreads);
}

auto kernel_for(const Op& op) {
  const bool wide_gradient = op.gradient_dtype == DType::fp32;
  if (op.weight_dtype == DType::fp32 && wide_gradient) return adamw<float, float, float>;
  if (op.has_remainder())
    return wide_gradient ? adamw<Bf16, float, float> : adamw<Bf16, Bf16, float>;
  if (op.weight_dtype == DType::bf16 && !wide_gradient) return adamw<Bf16, Bf16, Bf16>;
  throw Unsupported("adamw has no GPU kernel for this mixture of types");
}

}  // namespace

int64_t workspace_bytes(const Op& op, int /*multiprocessors*/) {
  return op.clip > 0 ? 0 : blocks_of(op) * size_of(DType::fp32);
}

void enqueue(const Op& op, const Call& call) {
  float* shares = shares_of(call, op.clip == 0);
  launch(call.queue, kernel_for(op), blocks_of(op), kThreads, op, call.elements(), shares);
  combine_shares<Add>(call, shares, blocks_of(op), Op::kSquares);
}

}  // namespace accelbench::gpu
