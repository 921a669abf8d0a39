#pragma once

#include "core/dtype.hpp"
#include "core/portable.hpp"

namespace accelbench::ops {

/// The operands of an element op, as `compute` sees them on the host and on a GPU alike. Elements
/// are fp32 or bf16.
struct ElementAccess {
  static constexpr int kMostOperands = 9;
  std::byte* operands[kMostOperands];

  template <typename T>
  ACCELBENCH_SHARED T* as(int slot) const {
    return reinterpret_cast<T*>(operands[slot]);
  }

  ACCELBENCH_SHARED float load(DType dtype, int slot, int64_t index) const {
    return dtype == DType::bf16 ? from_bf16(as<uint16_t>(slot)[index]) : as<float>(slot)[index];
  }

  ACCELBENCH_SHARED void store(DType dtype, int slot, int64_t index, float value) const {
    if (dtype == DType::bf16) {
      as<uint16_t>(slot)[index] = to_bf16(value);
    } else {
      as<float>(slot)[index] = value;
    }
  }
};

/// An op whose results are `count()` independent elements. Its `compute` is both its definition and
/// its implementation on every back end that has addresses.
template <typename Op>
concept ElementOp = requires(const Op op, ElementAccess access) { op.compute(op.count(), access); };

}  // namespace accelbench::ops
