#pragma once

// A warp's 16 x 16 tiles on the tensor cores. Each vendor's back end supplies this header.
//
// Operands and accumulators are spread over the lanes in the same way, so an accumulator becomes an
// operand by being rounded. Values 2j and 2j + 1 of a lane are neighbours in a row.

#include "backends/cuda/gpu_platform.cuh"

namespace accelbench::gpu {

constexpr int kTileSide = 16;
constexpr int kTileValues = kTileSide * kTileSide / kWarpSize;
/// A lane's values lie in this many rows.
constexpr int kLaneRows = 2;
/// The dynamic shared memory that a block can count on.
constexpr int kBlockSharedBytes = 99 * 1024;

struct Tile {
  uint32_t pairs[kTileValues / 2];
};
struct TileAccumulator {
  float values[kTileValues];
};

/// Which of the lane's rows a value is in.
__device__ constexpr int lane_row_of(int value) { return value / 2 % 2; }
__device__ inline int tile_row(int lane_row) { return lane() / 4 + 8 * lane_row; }
__device__ inline int tile_column(int value) { return value / 4 * 8 + lane() % 4 * 2 + value % 2; }

/// The lanes that hold parts of one row, and which of them this is.
constexpr int kRowParts = 4;
__device__ inline int part_of_row() { return lane() % kRowParts; }

/// Combines a value from each lane that holds part of the same row.
template <typename Combine>
__device__ float across_row(float value, Combine combine) {
  value = combine(value, shuffle_xor(value, 1));
  return combine(value, shuffle_xor(value, 2));
}

// From shared memory, whose rows start on 16 bytes.

__device__ inline Tile load_tile(const Bf16* corner, int stride) {
  Tile tile;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(tile.pairs[0]), "=r"(tile.pairs[1]), "=r"(tile.pairs[2]), "=r"(tile.pairs[3])
               : "r"(shared_address(corner + lane() % 16 * stride + lane() / 16 * 8))
               : "memory");
  return tile;
}

/// The same tile, in the order of registers that `mma` needs for its `b`.
__device__ inline Tile load_right_tile(const Bf16* corner, int stride) {
  const int row = lane() % 8 + lane() / 16 * 8;
  Tile tile;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %2, %1, %3}, [%4];"
               : "=r"(tile.pairs[0]), "=r"(tile.pairs[1]), "=r"(tile.pairs[2]), "=r"(tile.pairs[3])
               : "r"(shared_address(corner + row * stride + lane() / 8 % 2 * 8))
               : "memory");
  return tile;
}

__device__ inline Tile load_transposed_tile(const Bf16* corner, int stride) {
  Tile tile;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %2, %1, %3}, [%4];"
               : "=r"(tile.pairs[0]), "=r"(tile.pairs[1]), "=r"(tile.pairs[2]), "=r"(tile.pairs[3])
               : "r"(shared_address(corner + lane() % 16 * stride + lane() / 16 * 8))
               : "memory");
  return tile;
}

/// The same tile, in the order of registers that `mma` needs for its `a`.
__device__ inline Tile load_transposed_left_tile(const Bf16* corner, int stride) {
  const int row = lane() % 8 + lane() / 16 * 8;
  Tile tile;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(tile.pairs[0]), "=r"(tile.pairs[1]), "=r"(tile.pairs[2]), "=r"(tile.pairs[3])
               : "r"(shared_address(corner + row * stride + lane() / 8 % 2 * 8))
               : "memory");
  return tile;
}

/// `d += a · bᵀ`
__device__ inline void mma(TileAccumulator& d, const Tile& a, const Tile& b) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    float* part = &d.values[4 * half];
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
        "{%8, %9}, {%0, %1, %2, %3};"
        : "+f"(part[0]), "+f"(part[1]), "+f"(part[2]), "+f"(part[3])
        : "r"(a.pairs[0]), "r"(a.pairs[1]), "r"(a.pairs[2]), "r"(a.pairs[3]), "r"(b.pairs[half]),
          "r"(b.pairs[half + 2]));
  }
}

/// The same for tiles of 16 x 32 fp8, with two in place of each bf16. The products must be
/// multiplied by `kFp8ProductFactor`. The back end does not launch it before compute
/// capability 8.9.
__device__ inline void mma_fp8([[maybe_unused]] TileAccumulator& d, [[maybe_unused]] const Tile& a,
                               [[maybe_unused]] const Tile& b) {
#if __CUDA_ARCH__ >= 890
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    float* part = &d.values[4 * half];
    asm("mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
        "{%8, %9}, {%0, %1, %2, %3};"
        : "+f"(part[0]), "+f"(part[1]), "+f"(part[2]), "+f"(part[3])
        : "r"(a.pairs[0]), "r"(a.pairs[1]), "r"(a.pairs[2]), "r"(a.pairs[3]), "r"(b.pairs[half]),
          "r"(b.pairs[half + 2]));
  }
#else
  __trap();
#endif
}
constexpr float kFp8ProductFactor = 1;

/// Where `add_atomically` has one of this lane's values. Hopper adds four in one instruction.
__device__ inline int place_in_sums(int value) {
#if __CUDA_ARCH__ >= 900
  return (value / 4 * kWarpSize + lane()) * 4 + value % 4;
#else
  return value * kWarpSize + lane();
#endif
}

/// To a tile's fp32 sums in global memory.
__device__ inline void add_atomically(float* sums, const TileAccumulator& tile) {
  const auto& values = tile.values;
#pragma unroll
  for (int i = 0; i < kTileValues; ++i) {
#if __CUDA_ARCH__ >= 900
    if (i % 4 == 0)
      atomicAdd(reinterpret_cast<float4*>(sums + place_in_sums(i)),
                {values[i], values[i + 1], values[i + 2], values[i + 3]});
#else
    atomicAdd(sums + place_in_sums(i), values[i]);
#endif
  }
}

/// Starts copying 16 bytes to shared memory, or zeros if not `exists`; `from` must still be valid.
__device__ inline void start_copy(void* to, const void* from, bool exists) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
               "r"(exists ? 16 : 0)
               : "memory");
}

/// Returns when all that the block's threads have started copying can be read.
__device__ inline void finish_copies() {
  asm volatile("cp.async.wait_all;" ::: "memory");
  __syncthreads();
}

}  // namespace accelbench::gpu
