#include "benchmarks/collective/payload.hpp"

#include <gtest/gtest.h>

namespace accelbench::collective {
namespace {

constexpr int64_t kCount = 64;

std::vector<float> values_of(const Payload& payload, int rank) {
  std::vector<std::byte> bytes(kCount * size_of(payload.dtype));
  payload.write(0, rank, 0, bytes.data(), std::ssize(bytes));
  std::vector<float> values(kCount);
  decode(payload.dtype, bytes.data(), values.data(), kCount);
  return values;
}

TEST(Payload, SumsExactlyInItsOwnTypeAndNeedsEveryRank) {
  for (const DType dtype : {DType::fp32, DType::bf16}) {
    for (const int ranks : {1, 3, 8, 1024}) {
      const Payload payload{dtype, ranks};
      const std::vector<float> expected = values_of(payload, kEveryRank);
      std::vector<float> sum(kCount);
      // Odd ranks first, so that neighbours' terms do not cancel as they come.
      for (const int first : {1, 0}) {
        for (int rank = first; rank < ranks; rank += 2) {
          EXPECT_NE(sum, expected);
          const std::vector<float> own = values_of(payload, rank);
          for (int64_t i = 0; i < kCount; ++i) sum[i] = rounded_to(dtype, sum[i] + own[i]);
        }
      }
      EXPECT_EQ(sum, expected) << name_of(dtype) << " on " << ranks;
    }
  }
}

}  // namespace
}  // namespace accelbench::collective
