#pragma once

// The tile scheduler of the grouped GEMMs, which reads the counts on the device.

#include "core/portable.hpp"
#include "gpu_platform.cuh"

namespace accelbench::gpu {

struct GroupTile {
  int group;
  int first_row;
  int rows;
  /// Which of the tiles that share these rows.
  int across;
};

struct GroupTiles {
  const int32_t* ends;
  int groups;
  int rows;
  /// How many tiles share the same rows.
  int across;

  /// Blocks take the tiles in turn, group by group. Those that share weights are neighbours, and so
  /// run together. A group's rows are shared evenly among its tiles, in sixteens. The last may
  /// have `kSpareRows` more, if that saves a tile.
  template <int kMostRows, int kSpareRows = 0, typename Use>
  __device__ void for_own(int block, int blocks, Use use) const {
    for (int index = block, group = 0, start = 0;; index += blocks) {
      int count = 0;
      int tiles = 0;
      for (;; ++group, start += count, index -= tiles * across) {
        if (group == groups) return;
        count = max(min(ends[group], rows), start) - start;
        tiles = ceil_div(count > kSpareRows ? count - kSpareRows : count, kMostRows);
        if (index < tiles * across) break;
      }
      const int each = min(round_up(ceil_div(count, tiles), 16), kMostRows);
      const int first = index % tiles * each;
      const int own = index % tiles == tiles - 1 ? count - first : each;
      use(GroupTile{group, start + first, own, index / tiles});
    }
  }
};

}  // namespace accelbench::gpu
