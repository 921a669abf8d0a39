#include "ranks/solo.hpp"

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <vector>

namespace accelbench::ranks {
namespace {

void copy(void* to, const void* from, int64_t bytes) {
  if (to != from && bytes > 0) std::memcpy(to, from, static_cast<size_t>(bytes));
}

template <typename Address>
std::vector<Message<Address>> without_empty(std::span<const Message<Address>> messages) {
  std::vector kept(messages.begin(), messages.end());
  std::erase_if(kept, [](const auto& message) { return message.bytes == 0; });
  return kept;
}

class Solo final : public Exchange {
 public:
  int rank() const override { return 0; }
  int size() const override { return 1; }
  void barrier() override {}
  void idle_barrier() override {}
  void broadcast(void* /*data*/, int64_t /*bytes*/, int /*root*/) override {}
  void all_gather(void* to, const void* from, int64_t bytes) override { copy(to, from, bytes); }
  void all_to_all(void* to, const void* from, int64_t bytes) override { copy(to, from, bytes); }
  void all_reduce(void* to, const void* from, int64_t count, DType dtype,
                  Reduction /*reduction*/) override {
    copy(to, from, count * size_of(dtype));
  }
  void reduce_scatter(void* to, const void* from, int64_t count, DType dtype,
                      Reduction reduction) override {
    all_reduce(to, from, count, dtype, reduction);
  }

  void send_receive(std::span<const HostSend> sends,
                    std::span<const HostReceive> receives) override {
    const std::vector<HostSend> from = without_empty(sends);
    const std::vector<HostReceive> to = without_empty(receives);
    if (!std::ranges::equal(from, to, {}, &HostSend::bytes, &HostReceive::bytes))
      throw std::logic_error("a rank's sends to itself do not match its receives");
    for (size_t i = 0; i < from.size(); ++i) copy(to[i].data, from[i].data, from[i].bytes);
  }

  std::unique_ptr<Exchange> subset(int /*colour*/) override { return solo_exchange(); }
  LibraryInfo library() const override { return {.name = "none"}; }
};

}  // namespace

std::unique_ptr<Exchange> solo_exchange() { return std::make_unique<Solo>(); }

}  // namespace accelbench::ranks
