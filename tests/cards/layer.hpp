#pragma once

#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <string>

#include "gpu_api.hpp"

// Twice, because a function's name may come from a macro.
#define CARDS_QUOTE(name) #name
#define CARDS_NAME(function) CARDS_QUOTE(function)

/// The function of that name in the next layer, or else in the real runtime.
#define NEXT(function)                                                            \
  [] {                                                                            \
    static void* const found = dlsym(RTLD_NEXT, CARDS_NAME(function));            \
    cards::require(found != nullptr, "no library defines " CARDS_NAME(function)); \
    return reinterpret_cast<decltype(&(function))>(found);                        \
  }()

namespace cards {

/// It aborts, because the program may forgive an error code.
inline void require(bool holds, const char* otherwise) {
  if (holds) return;
  std::fprintf(stderr, "test bed: %s\n", otherwise);
  std::abort();
}

/// Of memory that the current device touches. The discipline layer defines it; it is weak so that a
/// shell without that layer can start.
[[gnu::weak]] void require_in_reach(const void* memory, size_t bytes);

void require_current(GPU(Stream_t) stream);

#ifndef __HIP_PLATFORM_AMD__
/// No shipped ceiling or expectation has such a name, so nothing rates the card as hardware.
inline void mark_as_test_bed(cudaDeviceProp& card, int ordinal) {
  const std::string name = std::string("Test bed: ") + card.name;
  card.name[name.copy(card.name, sizeof card.name - 1)] = 0;
  card.uuid = {};
  card.uuid.bytes[0] = static_cast<char>(0xBE);
  card.uuid.bytes[1] = static_cast<char>(0xD0);
  card.uuid.bytes[3] = static_cast<char>(ordinal);
}
#endif

}  // namespace cards
