// What a kernel's threads call, and the instructions that a wave's lanes carry out together.

#include <bit>

#include "backends/emulator/compute_unit.hpp"
#include "os/clock.hpp"

namespace accelbench::emulator {
namespace {

struct Frame {
  const Frame* callers;
  uint64_t return_address;
};

[[gnu::always_inline]] inline void meet(Thread& thread, Wait what) {
  auto path = static_cast<uint64_t>(what);
  for (auto* frame = static_cast<const Frame*>(__builtin_frame_address(0)); frame != nullptr;
       frame = frame->callers)
    path = std::rotl(path, 19) ^ frame->return_address;
  thread.path = path;
  thread.wait_for(what);
}

const char* permute_lanes(Wave wave) {
  for (int lane = 0; lane < kLanes; ++lane) {
    Thread& thread = wave[lane];
    if (thread.wait == Wait::ended) continue;
    // A card would give zero.
    const Thread& source = wave[thread.source_lane];
    if (source.wait == Wait::ended) return "shuffles from a lane that is not running";
    thread.a = source.b;
  }
  return nullptr;
}

/// `D = A · B + C`, laid out as AMD's matrix instruction calculator gives it:
///   A[i][k]          item k % 4 of lane 16 * (k / 4) + i
///   B[k][j]          item k % 4 of lane 16 * (k / 4) + j
///   C[i][j], D[i][j] item i % 4 of lane 16 * (i / 4) + j
const char* multiply_lanes(Wave wave) {
  constexpr int kSide = 16;
  const auto item = [](uint64_t items, int index) {
    return std::bit_cast<float>(static_cast<uint32_t>(items >> 16 * index) << 16);
  };
  float a[kSide][kSide];
  float b[kSide][kSide];
  float d[kSide][kSide];
  for (int lane = 0; lane < kLanes; ++lane) {
    const Thread& thread = wave[lane];
    // The instruction takes no notice of which lanes are active.
    if (thread.wait == Wait::ended) return "runs an MFMA without all of its lanes";
    for (int index = 0; index < 4; ++index) {
      const int major = lane / kSide * 4 + index;
      a[lane % kSide][major] = item(thread.a, index);
      b[major][lane % kSide] = item(thread.b, index);
      d[major][lane % kSide] = thread.c[index];
    }
  }
  for (int k = 0; k < kSide; ++k) {
    for (int i = 0; i < kSide; ++i) {
#pragma omp simd
      for (int j = 0; j < kSide; ++j) d[i][j] += a[i][k] * b[k][j];
    }
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    const auto at = [&](int index) { return d[lane / kSide * 4 + index][lane % kSide]; };
    wave[lane].c = Floatx4{at(0), at(1), at(2), at(3)};
  }
  return nullptr;
}

}  // namespace

const char* execute(Wait instruction, Wave wave) {
  return instruction == Wait::permute ? permute_lanes(wave) : multiply_lanes(wave);
}

uint32_t thread_index(Axis axis) noexcept { return Thread::running().index.*axis; }
uint32_t block_size(Axis axis) noexcept { return Thread::running().unit->launch->threads.*axis; }
uint32_t block_index() noexcept { return Thread::running().unit->block; }
uint32_t grid_size() noexcept {
  return static_cast<uint32_t>(Thread::running().unit->launch->blocks);
}
int lane_id() noexcept { return static_cast<int>(Thread::running().number % kLanes); }
void* dynamic_lds() noexcept { return Thread::running().unit->memory.dynamic_lds(); }

void barrier() noexcept { meet(Thread::running(), Wait::barrier); }

uint64_t permute(int from_lane, uint64_t value) noexcept {
  Thread& thread = Thread::running();
  thread.source_lane = from_lane & (kLanes - 1);
  thread.b = value;
  meet(thread, Wait::permute);
  return thread.a;
}

Floatx4 multiply(Bf16x4 a, Bf16x4 b, Floatx4 c, int cbsz, int abid, int blgp) noexcept {
  Thread& thread = Thread::running();
  if ((cbsz | abid | blgp) != 0)
    thread.unit->fail("uses an MFMA modifier that is not emulated", __builtin_return_address(0));
  thread.a = std::bit_cast<uint64_t>(a);
  thread.b = std::bit_cast<uint64_t>(b);
  thread.c = c;
  meet(thread, Wait::multiply);
  return thread.c;
}

uint64_t real_time() noexcept {
  constexpr double kHertz = 100e6;
  Thread::running().wait_for(Wait::poll);
  return static_cast<uint64_t>(host_seconds() * kHertz);
}

}  // namespace accelbench::emulator
