#include "device/digester.hpp"

namespace accelbench {

Digester::Digester(Device& device, const ops::Digest& op)
    : parts_(op.parts),
      kernel_(device.prepare(op)),
      digests_(device.allocate(op.parts * size_of(DType::int32))) {}

std::vector<uint32_t> Digester::of(Stream& stream, View first) const {
  kernel_->launch(stream, {first, {digests_.get()}});
  std::vector<uint32_t> digests(parts_);
  stream.read(digests.data(), {digests_.get()}, parts_ * size_of(DType::int32));
  return digests;
}

}  // namespace accelbench
