#pragma once

#include <exception>

#include "ranks/group.hpp"

namespace accelbench {
class Device;
}

namespace accelbench::ranks {

/// A buffer on each rank's device that the other ranks of its host can read and write, from copies
/// and from kernels. Making and destroying it are collective, and no queued work may still use it
/// when it is destroyed.
class SharedBuffers {
 public:
  /// Throws Unsupported or DoesNotFit on every rank if it does on one. A rank that is alone on its
  /// host shares nothing, so that works on any back end.
  SharedBuffers(Group& group, Device& device, int64_t bytes);
  ~SharedBuffers();
  SharedBuffers(const SharedBuffers&) = delete;
  SharedBuffers& operator=(const SharedBuffers&) = delete;

  /// Empty for a rank on another host.
  View of(int rank) const { return {buffers_.at(rank).get()}; }
  View own() const { return of(group_.rank()); }

 private:
  void release(bool together);

  Group& group_;
  std::vector<std::unique_ptr<Buffer>> buffers_;
  int exceptions_before_ = std::uncaught_exceptions();
};

}  // namespace accelbench::ranks
