#include "backends/emulator/memory.hpp"

#include <link.h>

#include <algorithm>
#include <cstring>
#include <mutex>
#include <set>
#include <span>

#include "backends/emulator/emulator.hpp"

namespace accelbench::emulator {
namespace {

using Range = MemoryChecker::Range;

alignas(16) thread_local std::byte dynamic_lds_bytes[2 * kGfx950.lds_bytes];

std::mutex mapped_mutex;
std::multiset<std::pair<uintptr_t, uintptr_t>> mapped;

struct Module {
  Range image;
  Range thread_storage;
};

/// The one that holds this code, and so the kernels.
Module own_module() {
  struct Search {
    uintptr_t own_storage;
    Module found;
  } search{reinterpret_cast<uintptr_t>(dynamic_lds_bytes)};
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t /*size*/, void* data) {
        auto& [own_storage, found] = *static_cast<Search*>(data);
        const auto storage = reinterpret_cast<uintptr_t>(info->dlpi_tls_data);
        found = {.image = {.first = info->dlpi_addr}};
        for (const ElfW(Phdr) & part : std::span(info->dlpi_phdr, info->dlpi_phnum)) {
          if (part.p_type == PT_LOAD)
            found.image.end = info->dlpi_addr + part.p_vaddr + part.p_memsz;
          if (part.p_type == PT_TLS) found.thread_storage = {storage, storage + part.p_memsz};
        }
        return found.thread_storage.holds(own_storage, 1) ? 1 : 0;
      },
      &search);
  return search.found;
}

}  // namespace

uintptr_t offset_of(const void* code) {
  static const uintptr_t base = own_module().image.first;
  return reinterpret_cast<uintptr_t>(code) - base;
}

Mapping::Mapping(const void* memory, int64_t bytes)
    : first_(reinterpret_cast<uintptr_t>(memory)), end_(first_ + bytes) {
  const std::lock_guard lock(mapped_mutex);
  mapped.emplace(first_, end_);
}

Mapping::~Mapping() {
  const std::lock_guard lock(mapped_mutex);
  mapped.erase(mapped.find({first_, end_}));
}

MemoryChecker::MemoryChecker()
    : dynamic_(dynamic_lds_bytes),
      constants_(own_module().image),
      lds_(own_module().thread_storage),
      stamps_(static_cast<int64_t>((lds_.end - lds_.first + 1) / 2 * sizeof(Stamps)),
              PageSize::ordinary) {}

void MemoryChecker::begin_launch(int reserved_bytes) {
  const auto first = reinterpret_cast<uintptr_t>(dynamic_);
  unreserved_lds_ = {first + reserved_bytes, first + sizeof dynamic_lds_bytes};
  mappings_ = {constants_};
}

void MemoryChecker::begin_block() {
  if (now_ > UINT32_MAX / 2) {
    std::memset(stamps_.data(), 0, stamps_.bytes());
    now_ = 0;
  }
  pass_barrier();
  block_began_ = now_;
}

inline const char* MemoryChecker::problem_with(Access access, uintptr_t address, size_t bytes,
                                               uint32_t thread) {
  if (lds_.holds(address, bytes)) return problem_in_lds(access, address, bytes, thread);
  for (const Range& mapping : mappings_) {
    if (mapping.holds(address, bytes)) return nullptr;
  }
  return learn_mapping(address, bytes) ? nullptr : "reaches outside the device's memory";
}

inline const char* MemoryChecker::problem_in_lds(Access access, uintptr_t address, size_t bytes,
                                                 uint32_t thread) {
  if (unreserved_lds_.holds(address + bytes - 1, 1)) return "reaches past the block's LDS";
  const uint32_t now = now_;
  const uint32_t began = block_began_;
  const uint32_t own = now + (access == Access::atomic ? kAtomics : thread);
  const auto is_anothers = [&](uint32_t stamp) { return stamp >= now && stamp != own; };
  auto* first = reinterpret_cast<Stamps*>(stamps_.data()) + (address - lds_.first) / 2;
  for (Stamps& last : std::span(first, (bytes + 1) / 2)) {
    if (access != Access::write && last.written < began) return "reads LDS that was never written";
    if (is_anothers(last.written)) return "needs a barrier after another thread's write to LDS";
    if (access == Access::read) {
      last.read = is_anothers(last.read) ? now + kSeveralReaders : own;
    } else {
      if (is_anothers(last.read)) return "needs a barrier after another thread's read of LDS";
      last.written = own;
    }
  }
  return nullptr;
}

[[gnu::noinline]] bool MemoryChecker::learn_mapping(uintptr_t address, size_t bytes) {
  const std::lock_guard lock(mapped_mutex);
  const auto holder = std::ranges::find_if(mapped, [&](const auto& each) {
    return Range{each.first, each.second}.holds(address, bytes);
  });
  if (holder == mapped.end()) return false;
  mappings_.insert(mappings_.begin(), {holder->first, holder->second});
  return true;
}

}  // namespace accelbench::emulator
