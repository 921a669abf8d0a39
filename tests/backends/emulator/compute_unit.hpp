#pragma once

#include <functional>
#include <random>
#include <string>

#include "backends/emulator/emulator.hpp"
#include "backends/emulator/fibers.hpp"
#include "backends/emulator/memory.hpp"

namespace accelbench::emulator {

class ComputeUnit;

enum class Wait : uint8_t { nothing, poll, barrier, permute, multiply, ended };

/// It lies at the top of its own stack.
struct alignas(64) Thread {
  void* stack_pointer;
  /// That of the lane to run next, or of the scheduler.
  void* const* next;
  ComputeUnit* unit;
  /// A hash of the calls that led to the wait, which tells one place in the source from another.
  uint64_t path;
  uint32_t number;
  Wait wait;
  uint8_t source_lane;
  // A wave instruction's operands; `a` and `c` also take the results.
  uint64_t a;
  uint64_t b;
  dim3 index;
  Floatx4 c;

  static Thread& below(std::byte* top) { return reinterpret_cast<Thread*>(top)[-1]; }
  static Thread& running() { return below(top_of_own_stack()); }

  /// Returns when the scheduler has ended the wait.
  void wait_for(Wait what) {
    wait = what;
    accelbench_switch_fiber(&stack_pointer, *next);
  }
};

/// A wave's threads. Lanes past the block's end have ended.
class Wave {
 public:
  explicit Wave(std::byte* first_top) : first_top_(first_top) {}
  Thread& operator[](int lane) const { return Thread::below(first_top_ + lane * kStackBytes); }

 private:
  std::byte* first_top_;
};

/// Carries out what all of the wave's living lanes wait for. Returns what is wrong, or null.
const char* execute(Wait instruction, Wave wave);

/// Runs one block at a time, on the host's thread that made it. A wave runs until it meets a
/// barrier or polls, and its lanes take turns from one wave instruction to the next.
class ComputeUnit {
 public:
  static ComputeUnit& of_this_thread();

  void begin(const Launch& next);
  /// Calls `idle` whenever the block has polled for a while.
  void run_block(uint32_t next, const std::function<void()>& idle);
  /// For the running thread to call.
  [[noreturn]] void fail(const std::string& problem, const void* code);

  const Launch* launch = nullptr;
  uint32_t block = 0;
  MemoryChecker memory;
  std::minstd_rand chance;  // NOLINT(cert-msc51-cpp)

 private:
  Wave wave_at(int wave) const { return Wave(stacks_.top_of(wave * kLanes)); }
  void create_threads();
  Wait advance(int number, Wait resumed);
  void run_lanes(Wave wave, Wait resumed);
  [[noreturn]] void stop(const std::string& problem) const;

  BlockStacks stacks_;
  std::vector<int> waves_;
  void* scheduler_ = nullptr;
  std::string fault_;
};

}  // namespace accelbench::emulator
