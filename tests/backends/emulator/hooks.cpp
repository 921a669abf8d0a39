// The kernels are compiled with -fsanitize=thread,alignment, and linked against these in place of
// the sanitizers' libraries. The host's code in the same sources calls them too.

#include "backends/emulator/compute_unit.hpp"

namespace accelbench::emulator {
namespace {

[[gnu::always_inline]] inline bool is_in_a_kernel() {
  return is_on_a_stack(__builtin_frame_address(0));
}

[[gnu::noinline, gnu::cold]] void fail_access(const char* problem, const void* code) {
  Thread::running().unit->fail(problem, code);
}

[[gnu::always_inline]] inline void note(Access access, const volatile void* address, size_t bytes) {
  if (is_on_a_stack(address) || !is_in_a_kernel()) return;
  const Thread& thread = Thread::running();
  if (const char* problem = thread.unit->memory.problem_with(
          access, reinterpret_cast<uintptr_t>(address), bytes, thread.number))
    fail_access(problem, __builtin_return_address(0));
}

}  // namespace

#define ACCELBENCH_ACCESS_HOOKS(bytes)                                           \
  void __tsan_read##bytes(void* address) { note(Access::read, address, bytes); } \
  void __tsan_write##bytes(void* address) { note(Access::write, address, bytes); }

// NOLINTBEGIN(bugprone-macro-parentheses)
#define ACCELBENCH_UPDATE_HOOK(bits, Word, update)                   \
  Word __tsan_atomic##bits##_##update(Word* word, Word value, int) { \
    note(Access::atomic, word, sizeof(Word));                        \
    return __atomic_##update(word, value, __ATOMIC_SEQ_CST);         \
  }

// A thread that loads atomically may be waiting for the value, so the others get a turn.
#define ACCELBENCH_ATOMIC_HOOKS(bits, Word)                                                       \
  Word __tsan_atomic##bits##_load(const Word* word, int) {                                        \
    if (is_in_a_kernel()) Thread::running().wait_for(Wait::poll);                                 \
    note(Access::atomic, word, sizeof(Word));                                                     \
    return __atomic_load_n(word, __ATOMIC_SEQ_CST);                                               \
  }                                                                                               \
  void __tsan_atomic##bits##_store(Word* word, Word value, int) {                                 \
    note(Access::atomic, word, sizeof(Word));                                                     \
    __atomic_store_n(word, value, __ATOMIC_SEQ_CST);                                              \
  }                                                                                               \
  ACCELBENCH_UPDATE_HOOK(bits, Word, fetch_add)                                                   \
  ACCELBENCH_UPDATE_HOOK(bits, Word, fetch_sub)                                                   \
  ACCELBENCH_UPDATE_HOOK(bits, Word, fetch_or)                                                    \
  bool __tsan_atomic##bits##_compare_exchange_strong(Word* word, Word* expected, Word value, int, \
                                                     int) {                                       \
    note(Access::atomic, word, sizeof(Word));                                                     \
    return __atomic_compare_exchange_n(word, expected, value, false, __ATOMIC_SEQ_CST,            \
                                       __ATOMIC_SEQ_CST);                                         \
  }
// NOLINTEND(bugprone-macro-parentheses)

extern "C" {

ACCELBENCH_ACCESS_HOOKS(1)
ACCELBENCH_ACCESS_HOOKS(2)
ACCELBENCH_ACCESS_HOOKS(4)
ACCELBENCH_ACCESS_HOOKS(8)
ACCELBENCH_ACCESS_HOOKS(16)
ACCELBENCH_ATOMIC_HOOKS(8, uint8_t)
ACCELBENCH_ATOMIC_HOOKS(32, uint32_t)
ACCELBENCH_ATOMIC_HOOKS(64, uint64_t)

void __tsan_read_range(void* address, size_t bytes) { note(Access::read, address, bytes); }
void __tsan_write_range(void* address, size_t bytes) { note(Access::write, address, bytes); }
void __tsan_vptr_update(void* /*place*/, void* /*table*/) {}
void __tsan_init() {}

void __ubsan_handle_type_mismatch_v1(void* /*description*/, uintptr_t /*address*/) {
  if (is_in_a_kernel())
    fail_access("makes an access that is not aligned for its type", __builtin_return_address(0));
}

}  // extern "C"

}  // namespace accelbench::emulator
