#pragma once

// Runs HIP kernels, compiled as host C++, as gfx942 or gfx950 would: 64 lanes a wave, with LDS and
// barriers. It models neither time nor the ordering of global memory.

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <vector>

#include "device/stream.hpp"

struct dim3 {
  constexpr dim3(uint32_t x = 1, uint32_t y = 1, uint32_t z = 1) : x(x), y(y), z(z) {}
  uint32_t x, y, z;
};

namespace accelbench::emulator {

constexpr int kLanes = 64;

struct Architecture {
  const char* name;
  int lds_bytes;
  int compute_units;
};

// As the MI300X and the MI355X.
constexpr Architecture kGfx942{"gfx942", 64 * 1024, 304};
constexpr Architecture kGfx950{"gfx950", 160 * 1024, 256};

/// The one that the kernels were compiled for.
const Architecture& architecture();
/// The architecture's, unless ACCELBENCH_EMULATOR_UNITS asks for fewer: small tensors then take the
/// kernels of large ones.
int compute_units();

struct Launch {
  const void* kernel;
  int64_t blocks;
  dim3 threads;
  int dynamic_lds_bytes;
  /// Each thread calls `enter(closure.data())`.
  void (*enter)(const void* closure);
  std::vector<std::byte> closure;
};

template <typename Closure>
[[gnu::no_sanitize("thread")]] void enter_with_own_copy(const void* closure) {
  Closure own = *static_cast<const Closure*>(closure);
  own();
}

template <typename... Parameters>
Launch launch_of(void (*kernel)(Parameters...), int64_t blocks, dim3 threads, int dynamic_lds_bytes,
                 std::type_identity_t<Parameters>... arguments) {
  auto call = [=] { kernel(arguments...); };
  static_assert(std::is_trivially_copyable_v<decltype(call)>);
  const auto* bytes = reinterpret_cast<const std::byte*>(&call);
  return {reinterpret_cast<const void*>(kernel),
          blocks,
          threads,
          dynamic_lds_bytes,
          enter_with_own_copy<decltype(call)>,
          {bytes, bytes + sizeof call}};
}

/// Runs it on the calling thread, with its blocks and waves in a seeded order that varies. Throws
/// DeviceError if a kernel does what a card would punish.
void run(const Launch& launch);

/// Lets kernels reach this memory for as long as it lives.
class Mapping : public Handle {
 public:
  Mapping(const void* memory, int64_t bytes);
  ~Mapping() override;

 private:
  uintptr_t first_;
  uintptr_t end_;
};

/// Where `code` lies in its file, as nm and addr2line count.
uintptr_t offset_of(const void* code);

// The rest is for a kernel's threads to call.

using Axis = uint32_t dim3::*;
[[gnu::const]] uint32_t thread_index(Axis axis) noexcept;
[[gnu::const]] uint32_t block_size(Axis axis) noexcept;
[[gnu::const]] uint32_t block_index() noexcept;
[[gnu::const]] uint32_t grid_size() noexcept;
[[gnu::const]] int lane_id() noexcept;
[[gnu::const]] void* dynamic_lds() noexcept;

using Bf16x4 = short __attribute__((vector_size(8)));
using Floatx4 = float __attribute__((vector_size(16)));

/// S_BARRIER
void barrier() noexcept;
/// DS_BPERMUTE_B32, once for each half of the value.
uint64_t permute(int from_lane, uint64_t value) noexcept;
/// V_MFMA_F32_16X16X16_BF16
Floatx4 multiply(Bf16x4 a, Bf16x4 b, Floatx4 c, int cbsz, int abid, int blgp) noexcept;
/// S_MEMREALTIME
uint64_t real_time() noexcept;

}  // namespace accelbench::emulator
