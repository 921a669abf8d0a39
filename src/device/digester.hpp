#pragma once

#include <vector>

#include "device/device.hpp"

namespace accelbench {

/// Digests device memory on the device.
class Digester {
 public:
  Digester(Device& device, const ops::Digest& op);

  /// One digest for each part, once the stream's earlier work is done. `first` lies on a 16-byte
  /// boundary.
  std::vector<uint32_t> of(Stream& stream, View first) const;

 private:
  int64_t parts_;
  std::unique_ptr<Kernel> kernel_;
  std::unique_ptr<Buffer> digests_;
};

}  // namespace accelbench
