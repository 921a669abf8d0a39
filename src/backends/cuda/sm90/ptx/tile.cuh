#pragma once

// Tiles in shared memory, and the TMA loads that fill them.

#include <cuda.h>

#include "backends/cuda/sm90/ptx/sync.cuh"

namespace accelbench::sm90 {

/// Where tiles start in dynamic shared memory, which must have `kTileAlignment` bytes to spare.
__device__ inline uint32_t tile_memory() {
  return uniform(round_up<uint32_t>(shared_address(gpu::dynamic_shared_memory()), kTileAlignment));
}

/// `ldmatrix` of four 8 x 8 matrices of bf16. Each eight lanes name the rows of one.
__device__ inline void load_matrices(uint32_t own_row, uint32_t* pairs) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
               : "r"(own_row)
               : "memory");
}

/// A matrix as TMA writes it and `wgmma` reads it: in panels that are 128 bytes wide, one after
/// another. Within a panel, packet `p` of row `r` lies at `p ^ r % 8`, which spreads a column over
/// the banks.
template <typename T, int kRows, int kColumns = kSwizzleBytes / sizeof(T)>
struct SharedTile {
  static_assert(kRows % 8 == 0, "the swizzle repeats every eight rows");
  static constexpr int kPanelColumns = kSwizzleBytes / sizeof(T);
  static constexpr int kPanels = ceil_div(kColumns, kPanelColumns);
  static constexpr int kPanelBytes = kRows * kSwizzleBytes;
  static constexpr int kBytes = kPanels * kPanelBytes;

  /// A multiple of `kTileAlignment`.
  uint32_t address;

  /// Of an array of tiles that starts with this one.
  __device__ SharedTile operator[](int index) const { return {address + index * kBytes}; }
  __device__ SharedTile<T, kRows> panel(int index) const { return {address + index * kPanelBytes}; }
  template <int kCount>
  __device__ SharedTile<T, kCount> rows(int first) const {
    static_assert(kPanels == 1 && kCount <= kRows);
    return {address + first * kSwizzleBytes};
  }

  /// Of the first panel.
  __device__ const Packet<T>& packet(int row, int index) const {
    return *shared_pointer<Packet<T>>(address + swizzled(row, index));
  }

  // A warp moves a fragment: sixteen rows by the sixteen columns of `slice`, in four registers.
  __device__ void load_fragment(int first_row, int slice, uint32_t* pairs) const {
    load_matrices(fragment_address(first_row, slice), pairs);
  }
  __device__ void store_fragment(int first_row, int slice, uint4 pairs) const {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                     fragment_address(first_row, slice)),
                 "r"(pairs.x), "r"(pairs.y), "r"(pairs.z), "r"(pairs.w)
                 : "memory");
  }

 private:
  __device__ static uint32_t swizzled(int row, int packet) {
    return row * kSwizzleBytes + (packet ^ row) % 8U * sizeof(Packet<T>);
  }
  __device__ uint32_t fragment_address(int first_row, int slice) const {
    static_assert(std::is_same_v<T, Bf16>);
    return panel(slice / 4).address +
           ((first_row * kSwizzleBytes + swizzled(lane() % 16, lane() / 16)) ^ slice % 4 * 32);
  }
};

enum class CachePolicy : uint64_t { normal = 0x1000000000000000, evict_first = 0x12F0000000000000 };

// Coordinates are innermost first, and what lies outside the tensor arrives as zeros. The toolkit's
// forms of these take no cache policy.

template <typename Tile>
__device__ void tma_load(Tile to, const CUtensorMap& map, Barrier& full, int2 at,
                         CachePolicy policy = CachePolicy::normal) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
      "[%0], [%1, {%3, %4}], [%2], %5;" ::"r"(to.address),
      "l"(&map), "r"(full.address()), "r"(at.x), "r"(at.y), "l"(static_cast<uint64_t>(policy))
      : "memory");
}

template <typename Tile>
__device__ void tma_load(Tile to, const CUtensorMap& map, Barrier& full, int4 at,
                         CachePolicy policy = CachePolicy::normal) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
      "[%0], [%1, {%3, %4, %5, %6}], [%2], %7;" ::"r"(to.address),
      "l"(&map), "r"(full.address()), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w),
      "l"(static_cast<uint64_t>(policy))
      : "memory");
}

/// To the same place and barrier in each of the cluster's `blocks`.
template <typename Tile>
__device__ void tma_multicast(Tile to, const CUtensorMap& map, Barrier& full, int4 at, int blocks,
                              CachePolicy policy) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster.L2::cache_hint [%0], [%1, {%3, %4, %5, %6}], [%2], %7, %8;" ::"r"(
          to.address),
      "l"(&map), "r"(full.address()), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w),
      "h"(static_cast<uint16_t>((1 << blocks) - 1)), "l"(static_cast<uint64_t>(policy))
      : "memory");
}

/// By a warp that has read a stage with its own loads. An arrival does not wait for those, and TMA
/// could then overwrite what they have yet to read.
__device__ inline void release_after_reading(Barrier& empty) {
  ptx::fence_proxy_async(ptx::space_shared);
  empty.arrive_as_warp();
}

// Runs of bytes, which start and end on multiples of 16.

__device__ inline void bulk_load(uint32_t to, const void* from, int bytes, Barrier& full) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(to),
      "l"(from), "r"(bytes), "r"(full.address())
      : "memory");
}

/// By a whole warp: starts adding the fp32 that it has written to global memory, each atomically.
__device__ inline void bulk_add_floats(void* to, uint32_t from, int bytes) {
  ptx::fence_proxy_async(ptx::space_shared);
  __syncwarp();
  asm volatile(
      "{.reg .pred p; elect.sync _|p, 0xFFFFFFFF;\n"
      "@p cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;\n"
      "cp.async.bulk.commit_group;}" ::"l"(to),
      "r"(from), "r"(bytes)
      : "memory");
}

/// By the same warp, before it writes that shared memory again or ends.
__device__ inline void wait_for_bulk_reads() {
  asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
  __syncwarp();
}

/// Into the L2 cache.
__device__ inline void tma_prefetch(const CUtensorMap& map, int2 at) {
  asm volatile("cp.async.bulk.prefetch.tensor.2d.L2.global [%0, {%1, %2}];" ::"l"(&map), "r"(at.x),
               "r"(at.y)
               : "memory");
}

__device__ inline void prefetch_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

}  // namespace accelbench::sm90
