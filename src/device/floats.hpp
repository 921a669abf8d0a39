#pragma once

#include <span>
#include <vector>

#include "core/dtype.hpp"
#include "device/stream.hpp"

// Blocking copies between a device's tensor of `dtype` and the host's floats.
namespace accelbench {

inline std::vector<float> read_floats(Stream& stream, View from, DType dtype, int64_t count) {
  std::vector<std::byte> bytes(count * size_of(dtype));
  stream.read(bytes.data(), from, std::ssize(bytes));
  std::vector<float> values(count);
  decode(dtype, bytes.data(), values.data(), count);
  return values;
}

inline void write_floats(Stream& stream, View to, DType dtype, std::span<const float> values) {
  std::vector<std::byte> bytes(values.size() * size_of(dtype));
  encode(dtype, values.data(), bytes.data(), std::ssize(values));
  stream.write(to, bytes.data(), std::ssize(bytes));
}

}  // namespace accelbench
