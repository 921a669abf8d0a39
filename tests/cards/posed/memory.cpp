// The runtime's memory. A posed card's is the host's.

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <optional>

#include "cards/posed/pose.hpp"

namespace cards {
namespace {

constexpr double kCopyLatency = 5e-6;
constexpr double kMemoryRate = 1.5e12;

struct Block {
  size_t bytes;
  /// `kNoCard` if it is pinned host memory.
  int card;
  /// Open while other processes may map it.
  int file = -1;
};

struct Exported {
  Block block;
  pid_t process;
};

std::mutex blocks_mutex;
std::map<const char*, Block> blocks;

std::optional<Block> block_at(const void* memory) {
  const std::lock_guard lock(blocks_mutex);
  const auto* at = static_cast<const char*>(memory);
  const auto after = blocks.upper_bound(at);
  if (after == blocks.begin()) return std::nullopt;
  const auto& [start, block] = *std::prev(after);
  return at < start + block.bytes ? std::optional(block) : std::nullopt;
}

GPU(Error_t) keep(void* memory, Block block) {
  if (memory == MAP_FAILED) return accelbench::gpu::kOutOfMemory;
  const std::lock_guard lock(blocks_mutex);
  blocks[static_cast<const char*>(memory)] = block;
  return GPU(Success);
}

GPU(Error_t) forget(void* memory) {
  const std::lock_guard lock(blocks_mutex);
  const auto entry = blocks.extract(static_cast<const char*>(memory));
  require(!entry.empty(), "memory was freed twice");
  if (entry.mapped().card != kNoCard) munmap(memory, entry.mapped().bytes);
  if (entry.mapped().file >= 0) close(entry.mapped().file);
  return GPU(Success);
}

}  // namespace

int card_of(const void* memory) { return block_at(memory).value_or(Block{0, kNoCard}).card; }

bool is_pinned(const void* memory) { return block_at(memory) && card_of(memory) == kNoCard; }

GPU(Error_t) allocate_pinned(void** memory, size_t bytes) {
  *memory = std::malloc(bytes);
  return keep(*memory, {bytes, kNoCard});
}

GPU(Error_t) free_pinned(void* memory) {
  const GPU(Error_t) status = forget(memory);
  std::free(memory);
  return status;
}

Work copy_work(void* to, const void* from, size_t bytes) {
  const int source = card_of(from);
  const int target = card_of(to);
  const bool is_hosts = source == kNoCard || target == kNoCard;
  const bool is_sent = !is_hosts && source != target;
  if (is_sent) note(fmt::format("copy {} {}", source, target));
  const double rate = is_hosts  ? pose().host_rate(current_card())
                      : is_sent ? std::min(pose().peer_rate(source), pose().peer_rate(target))
                                : kMemoryRate;
  const double share = is_sent && pose().share_a_card(source, target) ? 0.5 : 1;
  return {share * (kCopyLatency + static_cast<double>(bytes) / rate), [=] {
            std::memmove(to, from, bytes);
            if (is_sent) send_from(source, to, bytes);
          }};
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

GPU(Error_t) GPU(Malloc)(void** memory, size_t bytes) {
  *memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  madvise(*memory, bytes, MADV_HUGEPAGE);
  return keep(*memory, {bytes, current_card()});
}

GPU(Error_t) GPU(Free)(void* memory) { return forget(memory); }

GPU(Error_t) GPU(HostRegister)(void* memory, size_t bytes, unsigned) {
  return is_pinned(memory) ? GPU(ErrorHostMemoryAlreadyRegistered) : keep(memory, {bytes, kNoCard});
}

GPU(Error_t) GPU(HostUnregister)(void* memory) { return forget(memory); }

GPU(Error_t) GPU(HostGetDevicePointer)(void** mapped, void* memory, unsigned) {
  *mapped = memory;
  return is_pinned(memory) ? GPU(Success) : GPU(ErrorInvalidValue);
}

GPU(Error_t)
GPU(MemcpyAsync)(void* to, const void* from, size_t bytes, GPU(MemcpyKind), GPU(Stream_t) stream) {
  return stream->enqueue(copy_work(to, from, bytes));
}

GPU(Error_t) GPU(MemsetAsync)(void* to, int value, size_t bytes, GPU(Stream_t) stream) {
  return stream->enqueue({kCopyLatency, [=] { std::memset(to, value, bytes); }});
}

/// Moves the block into a file, at the same address.
GPU(Error_t) GPU(IpcGetMemHandle)(GPU(IpcMemHandle_t) * handle, void* memory) {
  Exported exported{block_at(memory).value(), getpid()};
  Block& block = exported.block;
  if (block.file < 0) {
    block.file = memfd_create("posed-card", MFD_CLOEXEC);
    require(write(block.file, memory, block.bytes) == static_cast<ssize_t>(block.bytes),
            "a block could not be shared");
  }
  std::memcpy(handle->reserved, &exported, sizeof exported);
  return keep(
      mmap(memory, block.bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, block.file, 0),
      block);
}

GPU(Error_t) GPU(IpcOpenMemHandle)(void** memory, GPU(IpcMemHandle_t) handle, unsigned) {
  Exported exported{};
  std::memcpy(static_cast<void*>(&exported), handle.reserved, sizeof exported);
  Block& block = exported.block;
  if (exported.process == getpid()) return kOwnHandle;
  if (block.card != current_card() && !pose().are_peers(current_card(), block.card))
    return GPU(ErrorPeerAccessUnsupported);
  block.file =
      open(fmt::format("/proc/{}/fd/{}", exported.process, block.file).c_str(), O_RDWR | O_CLOEXEC);
  *memory = mmap(nullptr, block.bytes, PROT_READ | PROT_WRITE, MAP_SHARED, block.file, 0);
  return keep(*memory, block);
}

GPU(Error_t) GPU(IpcCloseMemHandle)(void* memory) { return forget(memory); }
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace cards
