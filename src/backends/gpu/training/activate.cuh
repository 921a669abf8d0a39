#pragma once

#include <numbers>

#include "backends/gpu/packet.cuh"

// An activation's arithmetic, so that it gives the same bits in whichever kernel.
namespace accelbench::gpu {

/// The `up` of an activation that is not gated.
template <typename P>
__device__ P ones() {
  return P::of([](int /*i*/) { return 1.0F; });
}

/// An activation at `x`, as `ops::SigmoidForm` defines it. These kernels are short of issue slots,
/// so the terms are shared, and SiLU has no cubic one.
template <ops::Activation kActivation>
class Activated {
 public:
  Activated() = default;
  __device__ explicit Activated(float x) {
    constexpr float kToBase2 = -std::numbers::log2e_v<float>;
    const float exponent = x * polynomial(kToBase2 * kLinear, kToBase2 * kCubic, x);
    const float sigmoid = __fdividef(1, 1 + power_of_two(exponent));
    value = x * sigmoid;
    slope = fmaf(fmaf(-value, sigmoid, value), polynomial(kLinear, 3 * kCubic, x), sigmoid);
  }

  float value;
  float slope;

 private:
  static constexpr float kLinear = ops::SigmoidForm::of(kActivation).linear;
  static constexpr float kCubic = ops::SigmoidForm::of(kActivation).cubic;

  __device__ static float polynomial(float constant, float quadratic, float x) {
    return kCubic == 0 ? constant : fmaf(quadratic, x * x, constant);
  }
};

template <ops::Activation kActivation, typename P>
__device__ P activated(const P& x, const P& up) {
  return P::of([&](int i) { return Activated<kActivation>(x[i]).value * up[i]; });
}

template <ops::Activation kActivation, typename P>
class ActivationGradients {
 public:
  __device__ ActivationGradients(const P& x, const P& d_y) : d_y_(d_y) {
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) at_[i] = Activated<kActivation>(x[i]);
  }

  __device__ P of_x(const P& up) const {
    return P::of([&](int i) { return d_y_[i] * up[i] * at_[i].slope; });
  }
  __device__ P of_up() const {
    return P::of([&](int i) { return d_y_[i] * at_[i].value; });
  }

 private:
  P d_y_;
  Activated<kActivation> at_[P::kSize];
};

/// Calls `use.operator()<kActivation, kGated>()`.
template <typename Use>
void with_activation(ops::Activation activation, bool gated, Use use) {
  const auto with_gate = [&]<ops::Activation kActivation>() {
    if (gated) return use.template operator()<kActivation, true>();
    use.template operator()<kActivation, false>();
  };
  if (activation == ops::Activation::gelu)
    return with_gate.template operator()<ops::Activation::gelu>();
  with_gate.template operator()<ops::Activation::silu>();
}

}  // namespace accelbench::gpu
