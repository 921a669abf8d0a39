#pragma once

#include "backends/cuda/hopper/decoder/mail.cuh"
#include "backends/cuda/hopper/decoder/pieces.cuh"

namespace accelbench::hopper::decoder {

/// Half a slot of the residual stream, which one thread keeps through all the layers.
class Residual {
 public:
  __device__ explicit Residual(const Problem& p)
      : p_(p),
        eighth_(Role::block() / 2 * 2 + static_cast<int>(threadIdx.x) % 2),
        slot_((Role::block() % 2 * kSlots + static_cast<int>(threadIdx.x)) / 2) {}

  __device__ void load() {
    const auto* x = reinterpret_cast<const uint32_t*>(p_.x);
    // Through the conversion, which turns a NaN that looks blank into one that does not.
    const auto pair_of = [&](int row) {
      const uint32_t pair = __ldcg(x + pair_in(min(row, p_.tokens - 1)));
      return gpu::pack_bf16(low_bf16(pair), high_bf16(pair));
    };
    pairs_ = {pair_of(upper_row_of(slot_)), pair_of(upper_row_of(slot_) + 8)};
  }

  __device__ void add(const Slice (&parts)[kWidth / 8][kSplits], Tag tag) {
    if (!exists()) return;
    uint4 sums[kSplits];
    tag.gather(sums, [&](int split) -> const uint4& { return parts[eighth_][split][slot_]; });
    float4 total{low_bf16(pairs_.x), high_bf16(pairs_.x), low_bf16(pairs_.y), high_bf16(pairs_.y)};
#pragma unroll
    for (const uint4& part : sums) {
      total.x += __uint_as_float(part.x);
      total.y += __uint_as_float(part.y);
      total.z += __uint_as_float(part.z);
      total.w += __uint_as_float(part.w);
    }
    pairs_ = {gpu::pack_bf16(total.x, total.y), gpu::pack_bf16(total.z, total.w)};
  }

  __device__ void post(Slice* letters) const {
    post_if(exists(), reinterpret_cast<uint2*>(&letters[eighth_ / 2][slot_])[eighth_ % 2], pairs_);
  }

  __device__ void store() const {
    auto* y = reinterpret_cast<uint32_t*>(p_.y);
    const int row = upper_row_of(slot_);
    if (row < p_.tokens) y[pair_in(row)] = pairs_.x;
    if (row + 8 < p_.tokens) y[pair_in(row + 8)] = pairs_.y;
  }

 private:
  __device__ bool exists() const { return slot_ <= p_.last_slot; }
  __device__ int pair_in(int row) const { return (row * kWidth + eighth_ * 8) / 2 + slot_ % 4; }

  const Problem& p_;
  /// Which eight columns.
  int eighth_;
  int slot_;
  uint2 pairs_{};
};

}  // namespace accelbench::hopper::decoder
