#pragma once

#include "backends/cuda/sm90/ptx/tile.cuh"

namespace accelbench::sm90 {

/// The blocks of a cluster want the same tiles in the same stages. They take turns to load
/// one for all, which spares reads of the L2 cache and so energy. A stage is then `empty` only when
/// every block's consumers have read it.
class Multicast {
 public:
  __device__ explicit Multicast(int blocks) : blocks_(blocks) {}

  __device__ int blocks() const { return blocks_; }
  __device__ int rank() const {
    return static_cast<int>(__clusterRelativeBlockRank()) & (blocks_ - 1);
  }

  /// By every thread: after the barriers are set up, and again before the block ends.
  __device__ void synchronise() const {
    if (blocks_ == 1) return;
    __syncwarp();
    ptx::barrier_cluster_arrive(ptx::sem_relaxed);
    ptx::barrier_cluster_wait();
  }

  /// Every block's producer calls this, and expects the tile's bytes.
  template <typename Tile, typename Coordinates>
  __device__ void load(int turn, Tile to, const CUtensorMap& map, Barrier& full, Coordinates at,
                       CachePolicy policy = CachePolicy::normal) const {
    if (blocks_ == 1) return tma_load(to, map, full, at, policy);
    if ((turn & (blocks_ - 1)) == rank()) tma_multicast(to, map, full, at, blocks_, policy);
  }

  /// By a consumer warp.
  __device__ void release(Barrier& empty) const { empty.arrive_as_warp_in_blocks(blocks_); }

 private:
  /// One or two.
  int blocks_;
};

}  // namespace accelbench::sm90
