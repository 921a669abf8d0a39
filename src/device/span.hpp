#pragma once

#include <string>

namespace accelbench {

/// A stretch of time on a trace. Times are `host_seconds()`.
struct Span {
  std::string name;
  /// "host", "kernel" or "copy".
  std::string category;
  /// -1 for the host.
  int device = -1;
  /// A stream, or on the host a thread.
  int track = 0;
  double start = 0;
  double end = 0;
  /// -1 unless the run has several ranks.
  int rank = -1;
};

}  // namespace accelbench
