#pragma once

#include <cstdint>
#include <vector>

namespace accelbench::pjrt {

enum class Element { f32, f16, bf16, f8, u8, u16, u32, i32, i64, boolean };

/// The type of an array. On the host its elements are in row-major order.
struct Shape {
  Element element = Element::f32;
  std::vector<int64_t> sizes;

  /// For plain bytes. A TPU interleaves narrower elements, so whole words are used where they can.
  static Shape of_bytes(int64_t bytes) {
    return bytes % 4 == 0 ? Shape{Element::u32, {bytes / 4}} : Shape{Element::u8, {bytes}};
  }
  /// Whether the device holds the bytes in the host's order.
  bool is_linear() const { return element == Element::u32 && sizes.size() == 1; }

  int64_t bytes() const {
    int64_t total = element_bytes();
    for (const int64_t size : sizes) total *= size;
    return total;
  }
  bool operator==(const Shape&) const = default;

  int64_t element_bytes() const {
    switch (element) {
      case Element::i64:
        return 8;
      case Element::f32:
      case Element::u32:
      case Element::i32:
        return 4;
      case Element::f16:
      case Element::bf16:
      case Element::u16:
        return 2;
      default:
        return 1;
    }
  }
};

}  // namespace accelbench::pjrt
