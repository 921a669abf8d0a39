#pragma once

#include "core/portable.hpp"

namespace accelbench::sm90 {

/// The tile scheduler of the persistent forward kernel. A strip is the tiles of the same heads of
/// one sample.
///
/// Strips are taken a section at a time, so that their keys stay in the L2 cache. Under a mask,
/// later queries take longer. So sections go through the queries up and down in turn, the last one
/// down, and tiles are dealt to the clusters back and forth, which evens out their sums.
struct QuerySchedule {
  int clusters;
  /// The blocks of a cluster. Its tile is one of `tile_queries` for each.
  int multicast;
  int strips;
  int strips_at_once;
  int strips_per_sample;
  int tiles_per_strip;
  int tile_heads;
  int tile_queries;
  int group_heads;

  struct Tile {
    int sample;
    int first_head;
    int first_query;
  };

  ACCELBENCH_SHARED bool has_tile(int cluster, int turn) const {
    return index_of(cluster, turn) < strips * tiles_per_strip;
  }

  ACCELBENCH_SHARED Tile tile_of(int cluster, int turn) const {
    const int index = index_of(cluster, turn);
    const int first_strip = index / (strips_at_once * tiles_per_strip) * strips_at_once;
    const int left = strips - first_strip;
    const int width = left < strips_at_once ? left : strips_at_once;
    const int rank = index - first_strip * tiles_per_strip;
    const int strip = first_strip + rank % width;
    const bool goes_down = (left - 1) / strips_at_once % 2 == 0;
    return {
        strip / strips_per_sample, strip % strips_per_sample * tile_heads,
        (goes_down ? tiles_per_strip - 1 - rank / width : rank / width) * tile_queries * multicast};
  }

  ACCELBENCH_SHARED int index_of(int cluster, int turn) const {
    return turn * clusters + (turn % 2 == 0 ? cluster : clusters - 1 - cluster);
  }
};

}  // namespace accelbench::sm90
