#pragma once

#include "core/fields.hpp"
#include "device/exchange.hpp"

namespace accelbench {

using DeviceMessage = Message<View>;

/// Collectives on device memory, queued on a stream like any other work. Every rank makes the same
/// calls in the same order. Calls on one communicator must not overlap, so each stream that
/// communicates at the same time needs its own. The first call of each kind and size may connect,
/// allocate and wait for the other ranks, so make it outside a hold or a capture.
///
/// Reductions take `fp32`, `bf16`, `int32` or `byte` (unsigned). They may round after each
/// addition.
class Communicator : public Handle {
 public:
  virtual int rank() const = 0;
  virtual int size() const = 0;

  /// In place if `to` is `from`.
  virtual void all_reduce(Stream& stream, View to, View from, int64_t count, DType dtype,
                          Reduction reduction) = 0;
  /// Rank r gets the r-th part of the result. In place if `to` is that part of `from`.
  virtual void reduce_scatter(Stream& stream, View to, View from, int64_t count_each, DType dtype,
                              Reduction reduction) = 0;
  /// In place if `from` is this rank's part of `to`.
  virtual void all_gather(Stream& stream, View to, View from, int64_t bytes_each) = 0;
  /// Part r of `from` goes to rank r, and part r of `to` comes from it. Never in place.
  virtual void all_to_all(Stream& stream, View to, View from, int64_t bytes_each) = 0;
  /// Only the root reads `from`. In place if `to` is `from`.
  virtual void broadcast(Stream& stream, View to, View from, int64_t bytes, int root) = 0;
  /// All at once, so their order cannot deadlock. A rank may name itself. Only the ranks named need
  /// call, and messages between two ranks are matched in order.
  virtual void send_receive(Stream& stream, std::span<const DeviceMessage> sends,
                            std::span<const DeviceMessage> receives) = 0;

  /// Use in place of `Stream::synchronize` after communicating. It throws CommunicationError if the
  /// network or a peer fails, or the deadline passes; the communicator is then of no further use.
  virtual void wait(Stream& stream) = 0;

  /// For the record: `library`, and where they are known this rank's `network` and `nic`.
  virtual Fields implementation() const = 0;
};

}  // namespace accelbench
