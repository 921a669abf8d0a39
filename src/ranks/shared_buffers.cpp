#include "ranks/shared_buffers.hpp"

#include "device/device.hpp"

namespace accelbench::ranks {

SharedBuffers::SharedBuffers(Group& group, Device& device, int64_t bytes)
    : group_(group), buffers_(group.size()) {
  const std::vector<int> neighbours = group.ranks_on_node();
  std::unique_ptr<Buffer>& own = buffers_[group.rank()];
  std::string exported;
  group.agree([&] {
    own = device.allocate_coherent(bytes);
    if (neighbours.size() > 1) exported = device.export_buffer(*own);
  });
  const std::vector<std::string> all = group.all_gather_text(exported);
  try {
    group.agree([&] {
      for (const int rank : neighbours) {
        if (rank != group.rank()) buffers_[rank] = device.open_buffer(all[rank]);
      }
    });
  } catch (...) {
    release(/*together=*/false);
    throw;
  }
}

SharedBuffers::~SharedBuffers() { release(std::uncaught_exceptions() == exceptions_before_); }

// While an exception unwinds, the other ranks may never come to a barrier.
void SharedBuffers::release(bool together) {
  std::unique_ptr<Buffer> own = std::move(buffers_[group_.rank()]);
  buffers_.clear();
  try {
    if (together) return group_.barrier();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // The group's next call reports it.
  }
  group_.process().lent.push_back(std::move(own));
}

}  // namespace accelbench::ranks
