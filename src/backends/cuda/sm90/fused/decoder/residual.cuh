#pragma once

#include "backends/cuda/sm90/fused/decoder/producer.cuh"
#include "backends/cuda/sm90/fused/decoder/workspace.cuh"

namespace accelbench::sm90::decoder {

/// A thread's sixteen columns of a vector, laid out as its slot is.
class VectorSlot {
 public:
  VectorSlot() = default;
  __device__ VectorSlot(const std::byte* vector, int first_column) {
    const auto* own = reinterpret_cast<const uint32_t*>(vector) + first_column / 2 + lane() % 4;
    pairs_[0] = load_word(own);
    pairs_[1] = load_word(own + 4);
  }

  /// In the order of an accumulator.
  __device__ float operator[](int i) const { return half_of(pairs_[i / 4], i % 2); }

 private:
  uint32_t pairs_[2] = {};
};

/// One slot of the residual stream, which a thread keeps through all the layers. Two blocks share
/// a slice.
class Residual {
 public:
  __device__ Residual(const Problem& p, const Tile& tile, ThreadSlot thread)
      : p_(p),
        tile_(tile),
        slot_(thread.own),
        exists_(thread.has_token() && thread.own / (kSlots / 2) == Role::block() % 2) {}

  __device__ static int slice() { return Role::block() / 2; }

  __device__ void load() {
    const auto* x = reinterpret_cast<const uint32_t*>(p_.x);
    // Through the conversion, which turns a NaN that looks blank into one that does not.
    const auto pair = [&](int i) {
      const uint32_t given = load_word(x + index_of(min(row_of(i), tile_.tokens - 1), i));
      return gpu::pack_bf16(half_of(given, 0), half_of(given, 1));
    };
    pairs_ = {pair(0), pair(1), pair(2), pair(3)};
  }

  template <bool kGated>
  __device__ void add(const Slice (&parts)[kHiddenSize / 8][kSplits], Tag tag, VectorSlot gate) {
    if (!exists_) return;
    uint4 words[2 * kSplits] = {};
    uint32_t missing = ~0U;
    until([&] {
      read_some(missing, words, [&](int i) -> const uint4& {
        return parts[2 * slice() + i / kSplits][i % kSplits][slot_];
      });
      missing = tag.missing(words);
      return missing == 0;
    });
    Accumulator<kSliceColumns> sums;
#pragma unroll
    for (int i = 0; i < 8; ++i) sums[i] = kGated ? 0 : bf16_of(pairs_, i);
#pragma unroll
    for (int i = 0; i < 8 * kSplits; ++i)
      sums[i / 4 / kSplits * 4 + i % 4] += __uint_as_float(word_of(tag.off(words[i / 4]), i % 4));
    if constexpr (kGated) {
#pragma unroll
      for (int i = 0; i < 8; ++i) sums[i] = sums[i] * gate[i] + bf16_of(pairs_, i);
    }
    pairs_ = sums.fragment(0);
  }

  /// By whole warps.
  template <bool kScaled>
  __device__ void publish(NormInput& to, VectorSlot scale) const {
    Accumulator<kSliceColumns> scaled;
    float squares[2] = {};
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float value = bf16_of(pairs_, i);
      scaled[i] = value * scale[i] + value;
      squares[scaled.row_of(i)] += value * value;
    }
    publish_if(exists_, to.values[slice()][slot_], kScaled ? scaled.fragment(0) : pairs_);
    auto* words = reinterpret_cast<uint32_t*>(&to.squares[slice() / 16][slot_]);
    publish_if(exists_ && slot_ % 4 == slice() / 4 % 4, words[slice() % 4],
               gpu::pack_bf16(quad_sum(squares[0]), quad_sum(squares[1])));
  }

  __device__ void store() const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (exists_ && row_of(i) < tile_.tokens)
        reinterpret_cast<uint32_t*>(p_.y)[index_of(row_of(i), i)] = word_of(pairs_, i);
    }
  }

 private:
  __device__ int row_of(int pair) const { return upper_row_of(slot_) + pair % 2 * 8; }
  __device__ int index_of(int row, int pair) const {
    return ((tile_.row + row) * kHiddenSize + slice() * kSliceColumns + pair / 2 * 8) / 2 +
           slot_ % 4;
  }

  const Problem& p_;
  const Tile& tile_;
  int slot_;
  bool exists_;
  uint4 pairs_{};
};

}  // namespace accelbench::sm90::decoder
