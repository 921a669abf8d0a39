#include "ops/expert_rows.hpp"

#include <algorithm>
#include <array>
#include <cmath>

namespace accelbench::ops {

void quantise_payload(const RowFormat& format, const uint16_t* values, std::byte* payload) {
  std::fill(payload + format.value_bytes(), payload + format.payload_bytes(), std::byte{});
  auto* scales = reinterpret_cast<float*>(payload + format.value_bytes());
  for (int first = 0; first < format.hidden; first += kValuesPerScale) {
    std::array<float, kValuesPerScale> block{};
    float largest = 0;
    for (int i = 0; i < kValuesPerScale; ++i) {
      block[i] = from_bf16(values[first + i]);
      largest = std::max(largest, std::abs(block[i]));
    }
    const BlockScale rule = BlockScale::of(largest);
    for (float& value : block) value *= rule.factor;
    encode(DType::fp8, block.data(), payload + first, kValuesPerScale);
    *scales++ = rule.scale;
  }
}

}  // namespace accelbench::ops
