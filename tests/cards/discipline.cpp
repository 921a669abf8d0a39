// Passes the runtime's calls on, and aborts at one that would go wrong on a host with several
// cards. With one card, real or posed as several, such a call would work.

#include <map>
#include <mutex>
#include <optional>
#include <set>

#include "cards/layer.hpp"

namespace cards {
namespace {

constexpr int kPinnedHost = -1;

thread_local int current = 0;

/// Which device each stream, event and block of memory belongs to.
class Ledger {
 public:
  GPU(Error_t) enter(GPU(Error_t) status, const void* start, size_t bytes, int device) {
    const std::lock_guard lock(mutex_);
    if (status == GPU(Success)) blocks_[static_cast<const char*>(start)] = {bytes, device};
    return status;
  }

  void erase(const void* start) {
    const std::lock_guard lock(mutex_);
    blocks_.erase(static_cast<const char*>(start));
  }

  /// Nothing for pageable memory, and for what the driver or another library made.
  std::optional<int> owner(const void* first, size_t bytes = 1) {
    const std::lock_guard lock(mutex_);
    const auto* at = static_cast<const char*>(first);
    const auto after = blocks_.upper_bound(at);
    if (after == blocks_.begin()) return std::nullopt;
    const auto& [start, block] = *std::prev(after);
    if (at >= start + block.bytes) return std::nullopt;
    require(at + bytes <= start + block.bytes, "an access runs past the end of its allocation");
    return block.device;
  }

  void connect(int peer) {
    const std::lock_guard lock(mutex_);
    peers_.emplace(current, peer);
  }

  bool reaches(int device) {
    const std::lock_guard lock(mutex_);
    return device == current || device == kPinnedHost || peers_.contains({current, device});
  }

 private:
  struct Block {
    size_t bytes;
    int device;
  };

  std::mutex mutex_;
  std::map<const char*, Block> blocks_;
  std::set<std::pair<int, int>> peers_;
};

/// Never destroyed, since other libraries free memory as the process ends.
Ledger& ledger() {
  static auto* only = new Ledger;
  return *only;
}

/// Every bed has this layer, so no verdict from one can be taken for the real host's.
[[gnu::constructor]] void rename_host() { setenv("ACCELBENCH_HOST", "test-bed", /*replace=*/1); }

}  // namespace

void require_current(GPU(Stream_t) stream) {
  require(ledger().owner(stream).value_or(current) == current,
          "work was queued on the stream of a device that is not current");
}

void require_in_reach(const void* memory, size_t bytes) {
  require(ledger().reaches(ledger().owner(memory, bytes).value_or(current)),
          "another device's memory was used without peer access");
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

GPU(Error_t) GPU(SetDevice)(int device) {
  const GPU(Error_t) status = NEXT(GPU(SetDevice))(device);
  if (status == GPU(Success)) current = device;
  return status;
}

GPU(Error_t) GPU(DeviceEnablePeerAccess)(int peer, unsigned flags) {
  const GPU(Error_t) status = NEXT(GPU(DeviceEnablePeerAccess))(peer, flags);
  if (status == GPU(Success)) ledger().connect(peer);
  return status;
}

GPU(Error_t) GPU(Malloc)(void** memory, size_t bytes) {
  const GPU(Error_t) status = NEXT(GPU(Malloc))(memory, bytes);
  return ledger().enter(status, *memory, bytes, current);
}

GPU(Error_t) GPU(Free)(void* memory) {
  ledger().erase(memory);
  return NEXT(GPU(Free))(memory);
}

GPU(Error_t) GPU(HostRegister)(void* memory, size_t bytes, unsigned flags) {
  return ledger().enter(NEXT(GPU(HostRegister))(memory, bytes, flags), memory, bytes, kPinnedHost);
}

GPU(Error_t) GPU(HostUnregister)(void* memory) {
  ledger().erase(memory);
  return NEXT(GPU(HostUnregister))(memory);
}

GPU(Error_t) GPU(StreamCreateWithFlags)(GPU(Stream_t) * stream, unsigned flags) {
  const GPU(Error_t) status = NEXT(GPU(StreamCreateWithFlags))(stream, flags);
  return ledger().enter(status, *stream, 1, current);
}

GPU(Error_t) GPU(StreamDestroy)(GPU(Stream_t) stream) {
  ledger().erase(stream);
  return NEXT(GPU(StreamDestroy))(stream);
}

GPU(Error_t) GPU(EventCreate)(GPU(Event_t) * event) {
  const GPU(Error_t) status = NEXT(GPU(EventCreate))(event);
  return ledger().enter(status, *event, 1, current);
}

GPU(Error_t) GPU(EventDestroy)(GPU(Event_t) event) {
  ledger().erase(event);
  return NEXT(GPU(EventDestroy))(event);
}

GPU(Error_t) GPU(EventRecord)(GPU(Event_t) event, GPU(Stream_t) stream) {
  const std::optional<int> device = ledger().owner(stream);
  require(!device || ledger().owner(event).value_or(*device) == *device,
          "an event was recorded on another device's stream");
  return NEXT(GPU(EventRecord))(event, stream);
}

GPU(Error_t) GPU(EventElapsedTime)(float* milliseconds, GPU(Event_t) start, GPU(Event_t) end) {
  require(ledger().owner(start) == ledger().owner(end), "a time was taken between two devices");
  return NEXT(GPU(EventElapsedTime))(milliseconds, start, end);
}

/// Without peer access the runtime would stage the copy through the host, and so use another link.
GPU(Error_t)
GPU(MemcpyAsync)(void* to, const void* from, size_t bytes, GPU(MemcpyKind) kind,
                 GPU(Stream_t) stream) {
  require_current(stream);
  require_in_reach(to, bytes);
  require_in_reach(from, bytes);
  return NEXT(GPU(MemcpyAsync))(to, from, bytes, kind, stream);
}

GPU(Error_t) GPU(MemsetAsync)(void* to, int value, size_t bytes, GPU(Stream_t) stream) {
  require_current(stream);
  require_in_reach(to, bytes);
  return NEXT(GPU(MemsetAsync))(to, value, bytes, stream);
}

GPU(Error_t) GPU(GraphLaunch)(GPU(GraphExec_t) graph, GPU(Stream_t) stream) {
  require_current(stream);
  return NEXT(GPU(GraphLaunch))(graph, stream);
}

GPU(Error_t)
GPU(LaunchKernel)(const void* kernel, dim3 grid, dim3 block, void** arguments, size_t shared,
                  GPU(Stream_t) stream) {
  require_current(stream);
  return NEXT(GPU(LaunchKernel))(kernel, grid, block, arguments, shared, stream);
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace cards
