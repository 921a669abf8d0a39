#include "ranks/pairing.hpp"

#include <gtest/gtest.h>

#include <set>

namespace accelbench::ranks {
namespace {

TEST(Pairing, EveryTwoRanksMeetOnceInDisjointPairs) {
  for (int size = 2; size <= 33; ++size) {
    std::multiset<std::pair<int, int>> met;
    for (int round = 0; round < rounds_of_pairs(size); ++round) {
      for (int rank = 0; rank < size; ++rank) {
        const int partner = partner_of(rank, round, size);
        ASSERT_LT(partner, size);
        ASSERT_EQ(partner_of(partner, round, size), rank);
        if (rank < partner) met.emplace(rank, partner);
      }
    }
    EXPECT_EQ(met.size(), size * (size - 1) / 2);
    EXPECT_EQ(std::set(met.begin(), met.end()).size(), met.size());
  }
}

}  // namespace
}  // namespace accelbench::ranks
