#pragma once

// A round-robin tournament: rounds of disjoint pairs, in which every two ranks meet once.
namespace accelbench::ranks {

constexpr int rounds_of_pairs(int size) { return size % 2 == 0 ? size - 1 : size; }

/// The rank itself in the round that it sits out, which happens if their number is odd.
constexpr int partner_of(int rank, int round, int size) {
  const int circle = rounds_of_pairs(size);
  if (rank == circle) return round;
  if (rank == round) return circle < size ? circle : rank;
  return (2 * round - rank + circle) % circle;
}

}  // namespace accelbench::ranks
