#include "backends/emulator/fibers.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <mutex>

#include "core/error.hpp"

asm(R"(
  .pushsection .text
  .globl accelbench_switch_fiber
  .hidden accelbench_switch_fiber
  .p2align 6
accelbench_switch_fiber:
  .irp name, rbp, rbx, r12, r13, r14, r15
  push %\name
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp name, r15, r14, r13, r12, rbx, rbp
  pop %\name
  .endr
  ret
  .popsection
)");

namespace accelbench::emulator {
namespace {

std::mutex slots_mutex;
std::array<bool, kMostRunningBlocks> slot_is_taken;

std::byte* reserve_arena() {
  void* arena = mmap(nullptr, kArenaBytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (arena == MAP_FAILED) throw DoesNotFit("no address space for the emulator's stacks");
  return static_cast<std::byte*>(arena);
}

}  // namespace

std::byte* const kArena = reserve_arena();

BlockStacks::BlockStacks() {
  const std::lock_guard lock(slots_mutex);
  slot_ = std::ranges::find(slot_is_taken, false) - slot_is_taken.begin();
  if (slot_ == kMostRunningBlocks) throw DoesNotFit("too many blocks are waiting at once");
  slot_is_taken[slot_] = true;
}

BlockStacks::~BlockStacks() {
  const std::lock_guard lock(slots_mutex);
  slot_is_taken[slot_] = false;
}

void* new_fiber(void* top, void (*start)()) {
  struct Frame {
    std::array<void*, 6> registers;
    void (*resume)();
    void* caller;
  };
  return new (static_cast<Frame*>(top) - 1) Frame{.resume = start};
}

}  // namespace accelbench::emulator
