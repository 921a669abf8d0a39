#include "ranks/thread_ranks.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <set>

namespace accelbench::ranks {
namespace {

using Letter = std::vector<std::byte>;

/// What the ranks of one group share.
struct Mailboxes {
  std::mutex mutex;
  std::condition_variable changed;
  /// By sender and receiver.
  std::map<std::pair<int, int>, std::deque<Letter>> letters;
  std::set<int> gone;
  /// By how many splits came before, and by colour.
  std::map<std::pair<int, int>, std::shared_ptr<Mailboxes>> subsets;
};

/// It carries only the host's small agreements, so everything is done by letters.
class ThreadExchange final : public Exchange {
 public:
  ThreadExchange(std::shared_ptr<Mailboxes> boxes, int rank, int size)
      : boxes_(std::move(boxes)), rank_(rank), size_(size) {}
  ~ThreadExchange() override {
    const std::lock_guard lock(boxes_->mutex);
    boxes_->gone.insert(rank_);
    boxes_->changed.notify_all();
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  LibraryInfo library() const override { return {.name = "threads"}; }

  void barrier() override { trade(nullptr, nullptr, 0, 0); }
  void idle_barrier() override { barrier(); }
  void broadcast(void* data, int64_t bytes, int root) override {
    for (int peer = 0; rank_ == root && peer < size_; ++peer) post(peer, data, bytes);
    collect(root, data, bytes);
  }
  void all_gather(void* to, const void* from, int64_t bytes_each) override {
    trade(to, from, bytes_each, 0);
  }
  void all_to_all(void* to, const void* from, int64_t bytes_each) override {
    trade(to, from, bytes_each, bytes_each);
  }
  void all_reduce(void* to, const void* from, int64_t count, DType dtype,
                  Reduction reduction) override {
    reduce(to, from, count, dtype, reduction, 0);
  }
  void reduce_scatter(void* to, const void* from, int64_t count_each, DType dtype,
                      Reduction reduction) override {
    reduce(to, from, count_each, dtype, reduction, count_each * size_of(dtype));
  }
  void send_receive(std::span<const HostSend> sends,
                    std::span<const HostReceive> receives) override {
    for (const HostSend& send : sends) post(send.peer, send.data, send.bytes);
    for (const HostReceive& receive : receives) collect(receive.peer, receive.data, receive.bytes);
  }

  std::unique_ptr<Exchange> subset(int colour) override {
    std::vector<int> colours(size_);
    all_gather(colours.data(), &colour, sizeof colour);
    const std::lock_guard lock(boxes_->mutex);
    std::shared_ptr<Mailboxes>& own = boxes_->subsets[{splits_++, colour}];
    if (!own) own = std::make_shared<Mailboxes>();
    return std::make_unique<ThreadExchange>(
        own, std::count(colours.begin(), colours.begin() + rank_, colour),
        std::ranges::count(colours, colour));
  }

 private:
  void post(int peer, const void* data, int64_t bytes) {
    const auto* first = static_cast<const std::byte*>(data);
    const std::lock_guard lock(boxes_->mutex);
    boxes_->letters[{rank_, peer}].emplace_back(first, first + bytes);
    boxes_->changed.notify_all();
  }

  void collect(int peer, void* data, int64_t bytes) {
    std::unique_lock lock(boxes_->mutex);
    std::deque<Letter>& waiting = boxes_->letters[{peer, rank_}];
    boxes_->changed.wait(lock, [&] { return !waiting.empty() || boxes_->gone.contains(peer); });
    if (waiting.empty() || std::ssize(waiting.front()) != bytes)
      throw CommunicationError(fmt::format("rank {} has left the group's calls", peer));
    std::ranges::copy(waiting.front(), static_cast<std::byte*>(data));
    waiting.pop_front();
  }

  /// What goes to each rank starts `stride` after what goes to the one before.
  void trade(void* to, const void* from, int64_t bytes_each, int64_t stride) {
    for (int peer = 0; peer < size_; ++peer)
      post(peer, static_cast<const std::byte*>(from) + peer * stride, bytes_each);
    for (int peer = 0; peer < size_; ++peer)
      collect(peer, static_cast<std::byte*>(to) + peer * bytes_each, bytes_each);
  }

  void reduce(void* to, const void* from, int64_t count, DType dtype, Reduction reduction,
              int64_t stride) {
    if (dtype != DType::fp32 || reduction != Reduction::sum)
      throw Unsupported("ranks that are threads reduce host memory only by sums in fp32");
    std::vector<float> all(count * size_);
    trade(all.data(), from, count * size_of(dtype), stride);
    for (int64_t i = count; i < std::ssize(all); ++i) all[i % count] += all[i];
    std::copy_n(all.begin(), count, static_cast<float*>(to));
  }

  std::shared_ptr<Mailboxes> boxes_;
  int rank_;
  int size_;
  int splits_ = 0;
};

}  // namespace

std::vector<std::unique_ptr<Group>> thread_ranks(const std::vector<Place>& places) {
  const auto boxes = std::make_shared<Mailboxes>();
  std::vector<std::unique_ptr<Group>> groups(places.size());
  for (int rank = 0; rank < std::ssize(places); ++rank) {
    groups[rank] =
        std::make_unique<Group>(std::make_unique<ThreadExchange>(boxes, rank, places.size()),
                                places, std::make_shared<ProcessState>());
  }
  return groups;
}

}  // namespace accelbench::ranks
