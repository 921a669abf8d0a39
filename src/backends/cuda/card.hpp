#pragma once

namespace accelbench::cuda {

/// What kernels are planned for.
struct Card {
  int index = 0;
  int multiprocessors = 0;
  /// 90 for compute capability 9.0.
  int capability = 0;
  /// Leave out Hopper's kernels, and cuDNN's unless they are asked for: what runs is what `hip`
  /// runs.
  bool portable_only = false;
};

}  // namespace accelbench::cuda
