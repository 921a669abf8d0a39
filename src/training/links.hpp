#pragma once

#include <deque>

#include "device/communicator.hpp"
#include "device/device.hpp"

namespace accelbench::training {

/// Each is null if its group has one rank.
struct Communicators {
  Communicator* shards = nullptr;
  Communicator* replicas = nullptr;
};

/// Runs collectives on a stream of their own, beside the arithmetic, and times how long the
/// arithmetic has to wait for them.
class Links {
 public:
  Links(Device& device, Communicators communicators);

  const Communicators& communicators() const { return communicators_; }

  /// Queues `collective` behind what `compute` holds now. A ticket is used once until it is
  /// awaited.
  void start(Stream& compute, int ticket, const std::function<void(Stream&)>& collective);
  void await(Stream& compute, int ticket);

  /// Returns when `compute` is idle, with the seconds that it has waited since the last call.
  /// Throws DeviceError if the network or a peer fails.
  double finish(Stream& compute);

 private:
  using Events = std::deque<std::unique_ptr<Event>>;
  Event& event(Events& pool, size_t index);

  Device& device_;
  Communicators communicators_;
  std::unique_ptr<Event> ready_;
  Events done_;
  /// Before and after each wait.
  Events marks_;
  size_t marks_used_ = 0;
  std::unique_ptr<Stream> stream_;
};

}  // namespace accelbench::training
