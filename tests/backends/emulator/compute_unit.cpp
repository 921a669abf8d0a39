#include "backends/emulator/compute_unit.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <numeric>
#include <semaphore>
#include <thread>
#include <utility>

#include "core/error.hpp"
#include "os/environment.hpp"

namespace accelbench::emulator {
namespace {

int threads_of(const Launch& launch) {
  return static_cast<int>(launch.threads.x * launch.threads.y * launch.threads.z);
}

void start_thread() {
  Thread& thread = Thread::running();
  thread.unit->launch->enter(thread.unit->launch->closure.data());
  thread.wait_for(Wait::ended);
}

/// Hands out a launch's blocks. Only one that waits makes another compute unit join in.
class Dispatcher {
 public:
  explicit Dispatcher(const Launch& launch)
      : launch_(launch), is_reversed_(ComputeUnit::of_this_thread().chance() % 2 == 0) {}

  void work() {
    ComputeUnit& unit = ComputeUnit::of_this_thread();
    unit.begin(launch_);
    std::future<void> other;
    const std::function<void()> idle = [&] {
      if (failed_) throw Abandoned();
      if (taken_ < launch_.blocks && !other.valid()) other = work_on_a_spare_unit();
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    };
    try {
      for (int64_t turn = 0; !failed_ && (turn = taken_++) < launch_.blocks;)
        unit.run_block(static_cast<uint32_t>(is_reversed_ ? launch_.blocks - 1 - turn : turn),
                       idle);
    } catch (const Abandoned&) {  // NOLINT(bugprone-empty-catch)
      // The unit that failed says why.
    } catch (...) {
      failed_ = true;
      throw;
    }
    if (other.valid()) other.get();
  }

 private:
  struct Abandoned {};

  /// Nothing, if all are in use.
  std::future<void> work_on_a_spare_unit() {
    using Spare = std::counting_semaphore<>;
    static Spare spare(compute_units() - 1);
    if (!spare.try_acquire()) return {};
    return std::async(std::launch::async, [this] {
      const std::unique_ptr<Spare, void (*)(Spare*)> taken(&spare, [](Spare* s) { s->release(); });
      work();
    });
  }

  const Launch& launch_;
  bool is_reversed_;
  std::atomic<int64_t> taken_ = 0;
  std::atomic<bool> failed_ = false;
};

}  // namespace

int compute_units() {
  static const int units = std::stoi(
      variable("ACCELBENCH_EMULATOR_UNITS", std::to_string(architecture().compute_units)));
  return units;
}

void run(const Launch& launch) {
  if (launch.blocks < 1 || threads_of(launch) < 1 || threads_of(launch) > kMostBlockThreads) {
    throw DeviceError(fmt::format("no launch can have {} blocks of {} threads", launch.blocks,
                                  threads_of(launch)));
  }
  if (launch.dynamic_lds_bytes > architecture().lds_bytes) {
    throw DeviceError(fmt::format("a block asks for {} bytes of LDS, and {} has {}",
                                  launch.dynamic_lds_bytes, architecture().name,
                                  architecture().lds_bytes));
  }
  Dispatcher(launch).work();
}

ComputeUnit& ComputeUnit::of_this_thread() {
  // On the heap, as thread-local storage counts as LDS.
  thread_local const auto unit = std::make_unique<ComputeUnit>();
  return *unit;
}

void ComputeUnit::begin(const Launch& next) {
  launch = &next;
  memory.begin_launch(next.dynamic_lds_bytes);
  waves_.resize((threads_of(next) + kLanes - 1) / kLanes);
  std::iota(waves_.begin(), waves_.end(), 0);
  const dim3 size = next.threads;
  for (uint32_t number = 0; number < waves_.size() * kLanes; ++number) {
    Thread::below(stacks_.top_of(static_cast<int>(number))) =
        Thread{.unit = this,
               .number = number,
               .index = {number % size.x, number / size.x % size.y, number / size.x / size.y}};
  }
}

void ComputeUnit::create_threads() {
  const int threads = threads_of(*launch);
  for (int number = 0; number < std::ssize(waves_) * kLanes; ++number) {
    Thread& thread = Thread::below(stacks_.top_of(number));
    thread.stack_pointer = new_fiber(&thread, start_thread);
    thread.wait = number < threads ? Wait::nothing : Wait::ended;
  }
}

void ComputeUnit::run_block(uint32_t next, const std::function<void()>& idle) {
  // A flag that is already set takes a few polls too.
  constexpr int kPollsBeforeIdling = 8;
  block = next;
  memory.begin_block();
  create_threads();
  int polls = 0;
  for (Wait resumed = Wait::nothing; resumed != Wait::ended;) {
    std::ranges::shuffle(waves_, chance);
    Wait earliest = Wait::ended;
    for (const int wave : waves_) earliest = std::min(earliest, advance(wave, resumed));
    resumed = earliest;
    // Waves that have ended do not hold a barrier up.
    if (resumed == Wait::barrier) memory.pass_barrier();
    polls = resumed == Wait::poll ? polls + 1 : 0;
    if (polls > kPollsBeforeIdling) idle();
  }
}

/// Returns when the wave polls, is at a barrier, or has ended.
Wait ComputeUnit::advance(int number, Wait resumed) {
  const Wave wave = wave_at(number);
  while (true) {
    run_lanes(wave, resumed);
    const Thread* leader = nullptr;
    const Thread* astray = nullptr;
    for (int lane = 0; lane < kLanes; ++lane) {
      const Thread& thread = wave[lane];
      if (thread.wait == Wait::poll) return Wait::poll;
      if (thread.wait == Wait::ended) continue;
      if (leader == nullptr) leader = &thread;
      if (thread.path != leader->path) astray = &thread;
    }
    if (leader == nullptr) return Wait::ended;
    if (astray != nullptr) {
      stop(fmt::format("threads {} and {} of one wave diverge at a shuffle, MFMA or barrier",
                       leader->number, astray->number));
    }
    resumed = leader->wait;
    if (resumed == Wait::barrier) return resumed;
    if (const char* problem = execute(resumed, wave))
      stop(fmt::format("wave {} {}", number, problem));
  }
}

void ComputeUnit::run_lanes(Wave wave, Wait resumed) {
  void* const* first = &scheduler_;
  for (int lane = kLanes - 1; lane >= 0; --lane) {
    if (Thread& thread = wave[lane]; thread.wait == resumed)
      thread.next = std::exchange(first, &thread.stack_pointer);
  }
  if (first != &scheduler_) accelbench_switch_fiber(&scheduler_, *first);
  if (!fault_.empty()) stop(std::exchange(fault_, {}));
}

[[gnu::noinline, gnu::cold]] void ComputeUnit::fail(const std::string& problem, const void* code) {
  Thread& thread = Thread::running();
  fault_ = fmt::format("at {:#x}, thread {} {}", offset_of(code) - 1, thread.number, problem);
  accelbench_switch_fiber(&thread.stack_pointer, scheduler_);
  __builtin_unreachable();
}

void ComputeUnit::stop(const std::string& problem) const {
  throw DeviceError(
      fmt::format("in block {} of the kernel at {:#x}: {}; addr2line -Cfie {} names these places",
                  block, offset_of(launch->kernel), problem, library_path_of(launch->kernel)));
}

}  // namespace accelbench::emulator
