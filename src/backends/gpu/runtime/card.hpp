#pragma once

#include <cstdint>

namespace accelbench::gpu {

/// What kernels are planned for.
struct Card {
  int index = 0;
  int multiprocessors = 0;
  /// 90 for compute capability 9.0, and 942 for gfx942.
  int capability = 0;
  /// The most shared memory that one block can have.
  int64_t block_shared_bytes = 0;
  /// Whether launches use PDL: a kernel may start while the one before it drains.
  bool overlaps_launches = false;
  /// Leave out Hopper's kernels, and cuDNN's unless they are asked for: what runs is what `hip`
  /// runs.
  bool portable_only = false;
  /// Whether these multiprocessors are only a part of the card. Clusters are then pairs at most.
  bool is_part = false;
};

}  // namespace accelbench::gpu
