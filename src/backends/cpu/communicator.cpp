#include "backends/cpu/communicator.hpp"

#include <cstring>

#include "backends/cpu/stream.hpp"

namespace accelbench::cpu {
namespace {

template <typename HostMessage>
std::vector<HostMessage> on_host(std::span<const DeviceMessage> messages) {
  std::vector<HostMessage> converted;
  for (const DeviceMessage& each : messages)
    converted.push_back({each.peer, address(each.data), each.bytes});
  return converted;
}

class CpuCommunicator final : public Communicator {
 public:
  explicit CpuCommunicator(Exchange& ranks) : ranks_(ranks.subset(0)) {}

  int rank() const override { return ranks_->rank(); }
  int size() const override { return ranks_->size(); }

  void all_reduce(Stream& stream, View to, View from, int64_t count, DType dtype,
                  Reduction reduction) override {
    enqueue(stream, "all-reduce", [=](Exchange& ranks) {
      ranks.all_reduce(address(to), address(from), count, dtype, reduction);
    });
  }

  void reduce_scatter(Stream& stream, View to, View from, int64_t count_each, DType dtype,
                      Reduction reduction) override {
    enqueue(stream, "reduce-scatter", [=](Exchange& ranks) {
      ranks.reduce_scatter(address(to), address(from), count_each, dtype, reduction);
    });
  }

  void all_gather(Stream& stream, View to, View from, int64_t bytes_each) override {
    enqueue(stream, "all-gather",
            [=](Exchange& ranks) { ranks.all_gather(address(to), address(from), bytes_each); });
  }

  void all_to_all(Stream& stream, View to, View from, int64_t bytes_each) override {
    enqueue(stream, "all-to-all",
            [=](Exchange& ranks) { ranks.all_to_all(address(to), address(from), bytes_each); });
  }

  void broadcast(Stream& stream, View to, View from, int64_t bytes, int root) override {
    enqueue(stream, "broadcast", [=](Exchange& ranks) {
      if (ranks.rank() == root && address(to) != address(from))
        std::memcpy(address(to), address(from), static_cast<size_t>(bytes));
      ranks.broadcast(address(to), bytes, root);
    });
  }

  void send_receive(Stream& stream, std::span<const DeviceMessage> sends,
                    std::span<const DeviceMessage> receives) override {
    enqueue(stream, "send and receive",
            [from = on_host<HostSend>(sends), to = on_host<HostReceive>(receives)](
                Exchange& ranks) { ranks.send_receive(from, to); });
  }

  void wait(Stream& stream) override { stream.synchronize(); }
  Fields implementation() const override { return {{"library", ranks_->library().name}}; }

 private:
  template <typename Call>
  void enqueue(Stream& stream, const char* name, Call call) {
    static_cast<CpuStream&>(stream).enqueue(
        {.name = name, .work = [ranks = ranks_, call = std::move(call)] { call(*ranks); }});
  }

  std::shared_ptr<Exchange> ranks_;  // queued calls keep it alive
};

}  // namespace

std::unique_ptr<Communicator> make_communicator(Exchange& ranks) {
  return std::make_unique<CpuCommunicator>(ranks);
}

}  // namespace accelbench::cpu
