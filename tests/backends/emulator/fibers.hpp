#pragma once

#include <cstddef>
#include <cstdint>

#include "device/stream.hpp"

// A stack for each of a block's threads. All lie in one arena, so that the stack pointer alone says
// whether a kernel is running, and which of its threads.
namespace accelbench::emulator {

constexpr int kMostBlockThreads = 1024;
/// An odd number of cache lines, so that the lanes' frames fall in different sets.
constexpr size_t kStackBytes = 24 * 1024 + 5 * 64;
constexpr size_t kMostRunningBlocks = 512;
constexpr size_t kArenaBytes = kMostRunningBlocks * kMostBlockThreads * kStackBytes;

extern std::byte* const kArena;

inline size_t offset_in_arena(const volatile void* address) {
  return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(kArena);
}
inline bool is_on_a_stack(const volatile void* address) {
  return offset_in_arena(address) < kArenaBytes;
}
inline std::byte* top_of_own_stack() {
  return kArena + (offset_in_arena(__builtin_frame_address(0)) / kStackBytes + 1) * kStackBytes;
}

class BlockStacks : public Handle {
 public:
  BlockStacks();
  ~BlockStacks() override;
  std::byte* top_of(int thread) const {
    return kArena + (slot_ * kMostBlockThreads + thread + 1) * kStackBytes;
  }

 private:
  size_t slot_;
};

/// The stack pointer of a fiber that will call `start`, with no frame before it.
void* new_fiber(void* top, void (*start)());

/// The suite makes billions of these, so it saves nothing but what a call must preserve.
extern "C" void accelbench_switch_fiber(void** own_stack_pointer, void* other_stack_pointer);

}  // namespace accelbench::emulator
