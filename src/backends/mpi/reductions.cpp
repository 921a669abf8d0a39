#include "backends/mpi/reductions.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "core/error.hpp"

namespace accelbench::mpi {
namespace {

/// MPI has no bfloat16.
template <Reduction kReduction>
// NOLINTNEXTLINE(readability-non-const-parameter): the signature is MPI's
void combine_bf16(void* in, void* in_out, int* count, MPI_Datatype* /*type*/) {
  const auto* from = static_cast<const uint16_t*>(in);
  auto* into = static_cast<uint16_t*>(in_out);
  for (int i = 0, end = *count; i < end; ++i) {
    const float a = from_bf16(from[i]);
    const float b = from_bf16(into[i]);
    into[i] = to_bf16(kReduction == Reduction::max ? std::max(a, b) : a + b);
  }
}

template <Reduction kReduction>
MPI_Op bf16_op() {
  static MPI_Op op = [] {
    MPI_Op made = MPI_OP_NULL;
    MPI_Op_create(combine_bf16<kReduction>, /*commute=*/1, &made);
    return made;
  }();
  return op;
}

template <typename Number, typename Change>
void change_each(void* values, int64_t count, Change change) {
  auto* first = static_cast<Number*>(values);
  std::transform(first, first + count, first, change);
}

}  // namespace

Reducer reducer_for(DType dtype, Reduction reduction) {
  const bool is_max = reduction == Reduction::max;
  MPI_Op op = is_max ? MPI_MAX : MPI_SUM;
  switch (dtype) {
    case DType::fp32:
      return {MPI_FLOAT, op};
    case DType::bf16:
      return {MPI_UINT16_T, is_max ? bf16_op<Reduction::max>() : bf16_op<Reduction::sum>()};
    case DType::int32:
      return {MPI_INT32_T, op};
    case DType::byte:
      return {MPI_UINT8_T, op};
    default:
      throw Unsupported(fmt::format("ranks cannot reduce {}", name_of(dtype)));
  }
}

void divide(void* values, int64_t count, DType dtype, int divisor) {
  const auto real = static_cast<float>(divisor);
  if (dtype == DType::fp32) {
    change_each<float>(values, count, [=](float sum) { return sum / real; });
  } else if (dtype == DType::bf16) {
    change_each<uint16_t>(values, count,
                          [=](uint16_t sum) { return to_bf16(from_bf16(sum) / real); });
  } else if (dtype == DType::int32) {
    change_each<int32_t>(values, count, [=](int32_t sum) { return sum / divisor; });
  } else {
    change_each<uint8_t>(values, count,
                         [=](uint8_t sum) { return static_cast<uint8_t>(sum / divisor); });
  }
}

}  // namespace accelbench::mpi
