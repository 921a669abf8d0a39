#pragma once

// `gpu_tiles.cuh` on the MFMA units of gfx942 and gfx950; cuda's header says what each part does.
//
// A lane holds four neighbours in one row: row `lane % 16`, from column `lane / 16 * 4`. That is
// how the instruction takes its operands. Its result comes out transposed, so it is asked for
// `b · aᵀ`.

#include "backends/hip/cdna_platform.cuh"

namespace accelbench::gpu {

constexpr int kTileSide = 16;
constexpr int kTileValues = kTileSide * kTileSide / kWarpSize;
constexpr int kLaneRows = 1;
/// All of gfx942's. The host plans a launch once for both architectures.
constexpr int kBlockSharedBytes = 64 * 1024;

struct [[gnu::may_alias]] alignas(8) Tile {
  uint32_t pairs[kTileValues / 2];
};
struct TileAccumulator {
  float values[kTileValues];
};

__device__ constexpr int lane_row_of(int /*value*/) { return 0; }
__device__ inline int tile_row(int /*lane_row*/) { return lane() % kTileSide; }
__device__ inline int tile_column(int value) { return lane() / kTileSide * kTileValues + value; }

constexpr int kRowParts = 4;
__device__ inline int part_of_row() { return lane() / kTileSide; }

template <typename Combine>
__device__ float across_row(float value, Combine combine) {
  value = combine(value, shuffle_xor(value, kTileSide));
  return combine(value, shuffle_xor(value, 2 * kTileSide));
}

__device__ inline int place_in_sums(int value) { return value * kWarpSize + lane(); }

__device__ inline void add_atomically(float* sums, const TileAccumulator& tile) {
#pragma unroll
  for (int i = 0; i < kTileValues; ++i) atomicAdd(sums + place_in_sums(i), tile.values[i]);
}

__device__ inline Tile load_tile(const Bf16* corner, int stride) {
  return *reinterpret_cast<const Tile*>(corner + tile_row(0) * stride + tile_column(0));
}

__device__ inline Tile load_right_tile(const Bf16* corner, int stride) {
  return load_tile(corner, stride);
}

__device__ inline Tile load_transposed_tile(const Bf16* corner, int stride) {
  const auto bits = [&](int value) -> uint32_t {
    return corner[tile_column(value) * stride + tile_row(0)].bits;
  };
  return {{bits(0) | bits(1) << 16, bits(2) | bits(3) << 16}};
}

__device__ inline Tile load_transposed_left_tile(const Bf16* corner, int stride) {
  return load_transposed_tile(corner, stride);
}

__device__ inline void mma(TileAccumulator& d, const Tile& a, const Tile& b) {
  using Operand = short __attribute__((vector_size(8)));
  using Floats = float __attribute__((vector_size(16)));
  const Floats before{d.values[0], d.values[1], d.values[2], d.values[3]};
  const Floats after = __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(
      __builtin_bit_cast(Operand, b), __builtin_bit_cast(Operand, a), before, 0, 0, 0);
  d = {{after[0], after[1], after[2], after[3]}};
}

__device__ inline void mma_fp8(TileAccumulator& d, const Tile& a, const Tile& b) {
  using Floats = float __attribute__((vector_size(16)));
  const Floats before{d.values[0], d.values[1], d.values[2], d.values[3]};
  const Floats after = __builtin_amdgcn_mfma_f32_16x16x32_fp8_fp8(
      __builtin_bit_cast(int64_t, b), __builtin_bit_cast(int64_t, a), before, 0, 0, 0);
  d = {{after[0], after[1], after[2], after[3]}};
}

#ifdef __gfx942__
constexpr float kFp8ProductFactor = 1 / (hip::kFnuzShare * hip::kFnuzShare);
#else
constexpr float kFp8ProductFactor = 1;
#endif

/// Through registers, and the compiler moves the wait to where the bytes are stored.
__device__ inline void start_copy(void* to, const void* from, bool exists) {
  using Words = uint32_t __attribute__((vector_size(16), may_alias));
  *static_cast<Words*>(to) = *static_cast<const Words*>(from) & (exists ? ~0U : 0U);
}

__device__ inline void finish_copies() { __syncthreads(); }

}  // namespace accelbench::gpu
