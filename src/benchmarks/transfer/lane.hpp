#pragma once

#include "benchmarks/transfer/endpoint.hpp"
#include "device/stream_timer.hpp"

namespace accelbench::transfer {

/// Where one copy goes. A null end is the host; the first device named does the work.
struct Route {
  Device* from = nullptr;
  Device* to = nullptr;

  Device& device() const { return from != nullptr ? *from : *to; }
};

/// The memory at each end of a lane: slots that the samples take in turn, so that none finds its
/// data in a cache.
struct Slots {
  int64_t size = 0;
  int64_t count = 1;
  bool cache_hot = false;

  static Slots for_copies_of(int64_t size, const Device& device);
  int64_t stride() const;
  int64_t bytes() const { return stride() * (count - 1) + size; }
};

/// One direction of copying, with its memory and its check.
class Lane {
 public:
  Lane(const Route& route, const Slots& slots, HostMemoryKind host_memory, CopyEngine engine);

  const Route& route() const { return route_; }
  int64_t size() const { return slots_.size; }
  CopyEngine engine() const { return engine_; }
  bool has_pageable_end() const { return has_pageable_end_; }
  Stream& stream() { return *stream_; }
  StreamTimer& timer() { return timer_; }

  // Positions within the current slot.
  std::byte* host_address(int64_t offset) const;
  View device_view(int64_t offset) const;
  void enqueue(Stream& on, int64_t offset, int64_t bytes) const;

  /// Moves to the next slot. From one turn through the slots to the next, the copies start at the
  /// other of two places in the source. So what an earlier copy left behind is wrong data, and
  /// nothing has to be written between samples, which would leave it in a cache.
  void begin_sample();
  /// Spoils the whole destination, after copies that were not verified.
  void poison();
  void corrupt(uint64_t draw);
  /// Every byte of the current slot.
  void verify(Check& check);

  Fields placement() const;

 private:
  int64_t destination_offset() const { return sample_ % slots_.count * slots_.stride(); }
  int64_t source_offset() const;

  Route route_;
  Slots slots_;
  CopyEngine engine_;
  bool has_pageable_end_;
  Synthetic pattern_;
  std::unique_ptr<Endpoint> source_;
  std::unique_ptr<Endpoint> destination_;
  std::unique_ptr<Stream> stream_;
  StreamTimer timer_;
  int64_t sample_ = 0;
};

}  // namespace accelbench::transfer
