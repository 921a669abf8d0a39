#pragma once

#include <cstdint>
#include <vector>

#include "os/machine.hpp"

namespace accelbench::emulator {

enum class Access { read, write, atomic };

/// What one compute unit's threads may touch. In LDS it knows who last wrote and read each pair of
/// bytes, so it finds a missing barrier in whichever order the waves ran.
class MemoryChecker {
 public:
  /// For the LDS of the host's calling thread.
  MemoryChecker();

  void begin_launch(int reserved_bytes);
  void begin_block();
  void pass_barrier() { now_ += kPhase; }
  void* dynamic_lds() const { return dynamic_; }

  /// What is wrong with the access, or null.
  const char* problem_with(Access access, uintptr_t address, size_t bytes, uint32_t thread);

  struct Range {
    uintptr_t first = 0;
    uintptr_t end = 0;
    bool holds(uintptr_t address, size_t bytes) const {
      return address >= first && address + bytes <= end;
    }
  };

 private:
  /// A stamp is a phase, which lasts from one barrier to the next, plus a thread.
  struct Stamps {
    uint32_t written;
    uint32_t read;
  };
  static constexpr uint32_t kPhase = 2048;
  static constexpr uint32_t kSeveralReaders = kPhase - 1;
  static constexpr uint32_t kAtomics = kPhase - 2;

  const char* problem_in_lds(Access access, uintptr_t address, size_t bytes, uint32_t thread);
  bool learn_mapping(uintptr_t address, size_t bytes);

  std::byte* dynamic_;
  Range constants_;
  Range lds_;
  Range unreserved_lds_;
  Pages stamps_;
  uint32_t block_began_ = 0;
  uint32_t now_ = 0;
  /// Those that this launch has used.
  std::vector<Range> mappings_;
};

}  // namespace accelbench::emulator
