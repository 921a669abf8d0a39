#pragma once

// The weights of a GEMV's tile: eight pairs of features, through K in steps of 1 KiB. Each of
// eight consumer warps has 128 bytes of a step, and weights in fp8 are widened in registers.

#include "backends/cuda/sm90/gemm/gemv.hpp"
#include "backends/cuda/sm90/ptx/tensor_map.hpp"
#include "backends/cuda/sm90/ptx/tile.cuh"
#include "backends/gpu/fragments.cuh"

namespace accelbench::sm90 {

/// A panel for each consumer.
using HalfTile = SharedTile<Bf16, kGemvWarps * kTilePairs>;

/// As `Fragments::widened`, in two instructions of the integer unit and not four.
__device__ inline gpu::Fragments<1> widened(const gpu::Fragments<1>& packed, int half) {
  gpu::Fragments<1> made;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    uint32_t& two = made.rows[0][i / 4].stored[i % 4];
    asm("{prmt.b32 %0, %1, 0, %2; mul.lo.u32 %0, %0, 16;"
        "lop3.b32 %0, %0, 0x87F087F0, 0x38003800, 0xEA;}"
        : "=r"(two)
        : "r"(packed.rows[0][i / 4].stored[2 * half + i % 4 / 2]),
          "r"(i % 2 == 0 ? 0x9180 : 0xB3A2));
  }
  return made;
}

/// A warp's weights: one panel of a step.
template <bool kWidens>
class WeightPanel {
 public:
  /// A lane's part `i` meets packet `lane % 4 * kParts + i` of the panel's `x`.
  static constexpr int kParts = kWidens ? 4 : 2;

  /// A lane takes 32 bytes of a feature, which spreads neighbouring features over the banks.
  __device__ WeightPanel(HalfTile weights, int panel) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      stored_[i / 2].rows[0][i % 2] =
          weights[i % 2].packet(panel * kTilePairs + lane() / 4, lane() % 4 * 2 + i / 2);
    }
  }

  /// The upper rows are the pairs' first features, and the lower their second.
  __device__ gpu::Fragments<1> part(int i) const {
    return kWidens ? widened(stored_[i / 2], i % 2) : stored_[i % 2];
  }

 private:
  gpu::Fragments<1> stored_[2];
};

/// A matrix with dense `rows`, of which a load takes so many panels.
inline CUtensorMap map_panels(std::byte* data, DType dtype, Dimension rows, int panels) {
  const auto columns = static_cast<int>(kSwizzleBytes / size_of(dtype));
  return map_tensor(data, dtype,
                    {{columns, 1, columns},
                     rows,
                     {rows.stride / columns, columns, panels},
                     {1, rows.size * rows.stride, 1}});
}

/// A load is a `HalfTile`.
inline CUtensorMap map_weights(const ops::Linear& op, std::byte* w) {
  return map_panels(w, op.dtype, {op.n, op.k, kTilePairs}, kGemvWarps);
}

}  // namespace accelbench::sm90
