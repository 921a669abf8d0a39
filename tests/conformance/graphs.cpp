// What a back end could get wrong if it compiles many ops together, or holds tensors as values.

#include <gmock/gmock.h>

#include "conformance/conformance.hpp"
#include "graph/arena.hpp"
#include "graph/builders.hpp"
#include "graph/executable.hpp"

namespace accelbench::conformance {
namespace {

TEST(Graphs, ChangeStateOnceEachRunWatchedOrNotAndLeaveItsCopyAlone) {
  graph::Arena memory(&device());
  const graph::Tensor state = memory.take(DType::fp32, 4, 8);
  const graph::Tensor earlier = memory.take(DType::fp32, 4, 8);
  const auto stream = device().create_stream();
  const auto values_of = [&](const graph::Tensor& tensor) {
    return read_floats(*stream, tensor.place, tensor.dtype, tensor.elements());
  };
  write_floats(*stream, state.place, state.dtype, std::vector<float>(state.elements(), 3));
  graph::Graph doubling;
  affine(doubling, state, {.residual = state, .into = state});
  const auto executable = compile(device(), doubling);

  executable->run(*stream, 0);
  stream->copy(earlier.place, state.place, state.bytes(), CopyEngine::dma);
  executable->run(*stream, 0);
  std::vector<float> watched;
  executable->enqueue(*stream, doubling.all(), [&](auto& /*op*/, auto& /*places*/, auto& launch) {
    launch();
    watched = values_of(state);
  });
  EXPECT_EQ(watched, std::vector<float>(state.elements(), 24));
  EXPECT_EQ(values_of(state), watched);
  EXPECT_THAT(values_of(earlier), testing::Each(6));
}

TEST(Graphs, TakeAPartOfALargeTensorFromAnywhere) {
  constexpr int64_t kCount = 9'000'001;
  constexpr int64_t kPart = 300'001;
  const Synthetic values = Synthetic::named("large");
  graph::Arena memory(&device());
  const graph::Tensor whole = memory.take(DType::bf16, 1, kCount);
  const graph::Tensor wide = memory.take(DType::fp32, 1, kPart);
  const auto stream = device().create_stream();
  graph::run_once(device(), *stream, ops::Synthesize{whole.dtype, kCount, values}, {whole.place});
  for (const int64_t first : {int64_t{7}, kCount - kPart}) {
    std::vector<float> expected(kPart);
    for (int64_t i = 0; i < kPart; ++i)
      expected[i] = rounded_to(whole.dtype, values.value(first + i));
    const View part = whole.part(first, 1, kPart).place;
    EXPECT_TRUE(read_floats(*stream, part, whole.dtype, kPart) == expected) << first;
    if (first + kPart == kCount) {
      // So that this one is made of several writes.
      stream->fill(part.at(5 * size_of(whole.dtype)), 0, size_of(whole.dtype));
      write_floats(*stream, part, whole.dtype, std::vector<float>{1, 2});
      std::ranges::copy(std::array{1.0F, 2.0F}, expected.begin());
      expected[5] = 0;
    }
    graph::run_once(device(), *stream, ops::CopyRows::conversion(whole.dtype, wide.dtype, kPart),
                    {part, wide.place});
    EXPECT_TRUE(read_floats(*stream, wide.place, wide.dtype, kPart) == expected) << first;
  }
}

}  // namespace
}  // namespace accelbench::conformance
