// Launching. Only the kernels that move or check data have a version here, so every other one
// leaves its output poisoned, and fails its check.

#include <cxxabi.h>

#include <map>
#include <memory>

#include "cards/posed/pose.hpp"
#include "core/digest.hpp"
#include "core/dtype.hpp"
#include "core/synthetic.hpp"
#include "ops/op.hpp"

namespace cards {
namespace {

namespace ops = accelbench::ops;
using accelbench::DType;
using accelbench::Synthetic;

constexpr double kLaunchLatency = 2e-6;

/// By the address that the host launches. It is complete once the plug-in has loaded.
std::map<const void*, std::string>& kernel_names() {
  static std::map<const void*, std::string> names;
  return names;
}

template <typename T>
T argument(void** arguments, int index) {
  return *static_cast<T*>(arguments[index]);
}

/// `dtype` is `byte` for the pattern that copies carry.
Work synthesize(DType dtype, void** arguments) {
  auto* out = argument<std::byte*>(arguments, 0);
  const auto count = argument<int64_t>(arguments, 1);
  const auto values = argument<Synthetic>(arguments, 2);
  require_in_reach(out, count * size_of(dtype));
  return {kLaunchLatency, [=] {
            if (dtype == DType::byte) return values.write_bytes(0, out, count);
            for (int64_t i = 0; i < count; ++i) {
              const float value = values.value(i);
              encode(dtype, &value, out + i * size_of(dtype), 1);
            }
          }};
}

Work copy(void** arguments) {
  auto* to = argument<void*>(arguments, 0);
  const auto* from = argument<void*>(arguments, 1);
  const auto bytes = argument<int64_t>(arguments, 2);
  for (const void* end : {static_cast<const void*>(to), from}) {
    require(card_of(end) != kNoCard || is_pinned(end), "a kernel touched pageable memory");
    require_in_reach(end, bytes);
  }
  return copy_work(to, from, bytes);
}

/// Both of its kernels: the one that clears the sums has nothing left to do.
Work digest(void** arguments) {
  const auto op = argument<ops::Digest>(arguments, 0);
  const auto* data = argument<std::byte*>(arguments, 2);
  auto* digests = argument<uint32_t*>(arguments, 3);
  require_in_reach(data, (op.parts - 1) * op.stride + op.bytes);
  require_in_reach(digests, op.parts * sizeof *digests);
  return {kLaunchLatency, [=] {
            for (int64_t part = 0; part < op.parts; ++part)
              digests[part] = accelbench::digest_of(data + part * op.stride, op.bytes);
          }};
}

Work find_deviation(void** arguments) {
  return {kLaunchLatency, [op = argument<ops::FindDeviation>(arguments, 0),
                           access = argument<ops::ElementAccess>(arguments, 1)] {
            for (int64_t i = 0; i < op.count(); ++i) op.compute(i, access);
          }};
}

struct Configuration {
  dim3 grid;
  dim3 block;
  size_t shared;
  GPU(Stream_t) stream;
};

thread_local Configuration pushed;

}  // namespace

Work kernel_work(const void* kernel, void** arguments) {
  const std::string& name = kernel_names().at(kernel);
  const auto is = [&](const char* part) { return name.find(part) != std::string::npos; };
  if (is("::copy_words<")) return copy(arguments);
  if (is("::add_terms(")) return digest(arguments);
  if (is("::synthesize_words(")) return synthesize(DType::byte, arguments);
  if (is("::synthesize_values<float>")) return synthesize(DType::fp32, arguments);
  if (is("::synthesize_values<__half>")) return synthesize(DType::fp16, arguments);
  if (is("::synthesize_values<__nv_bfloat16>") || is("::synthesize_values<accelbench::gpu::Bf16>"))
    return synthesize(DType::bf16, arguments);
  if (is("::synthesize_values<__nv_fp8_e4m3>")) return synthesize(DType::fp8, arguments);
  if (is("::compute_elements<accelbench::ops::FindDeviation>")) return find_deviation(arguments);
  if (is("::pause_for(")) return {static_cast<double>(argument<uint64_t>(arguments, 0)) * 1e-9};
  if (is("::increment("))
    return {kLaunchLatency, [counter = argument<uint32_t*>(arguments, 0)] { ++*counter; }};
  if (is("::sm90::")) note("Hopper kernel");
  return {kLaunchLatency};
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

void COMPILERS(RegisterFunction)(void**, const char* kernel, char*, const char* symbol, int, uint3*,
                                 uint3*, dim3*, dim3*, int*) {
  const std::unique_ptr<char, void (*)(void*)> name(
      abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr), std::free);
  kernel_names()[kernel] = name ? name.get() : symbol;
}

GPU(Error_t) GPU(FuncSetAttribute)(const void*, GPU(FuncAttribute), int) { return GPU(Success); }

GPU(Error_t)
GPU(LaunchKernel)(const void* kernel, dim3, dim3, void** arguments, size_t, GPU(Stream_t) stream) {
  return stream->enqueue(kernel_work(kernel, arguments));
}

// The rest is what the compiler makes of `<<<...>>>`.

GPU(Error_t)
COMPILERS(PushCallConfiguration)(dim3 grid, dim3 block, size_t shared, GPU(Stream_t) stream) {
  pushed = {grid, block, shared, stream};
  return GPU(Success);
}

GPU(Error_t)
COMPILERS(PopCallConfiguration)(dim3* grid, dim3* block, size_t* shared, GPU(Stream_t) * stream) {
  std::tie(*grid, *block, *shared, *stream) =
      std::tie(pushed.grid, pushed.block, pushed.shared, pushed.stream);
  return GPU(Success);
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace cards
