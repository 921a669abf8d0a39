#include "experts/traffic.hpp"

#include <algorithm>

namespace accelbench::experts {
namespace {

bool is_new(int value, std::vector<int>& seen) {
  if (std::ranges::find(seen, value) != seen.end()) return false;
  seen.push_back(value);
  return true;
}

void add_token(const Shape& shape, int source, std::span<const int16_t> experts, Traffic& traffic) {
  const auto carry = [&](int from, int to) {
    ++(from == to
           ? traffic.local
           : (shape.node_of(from) == shape.node_of(to) ? traffic.intranode : traffic.internode));
  };
  std::vector<int> ranks;
  std::vector<int> nodes;
  ++traffic.tokens;
  for (const int expert : experts) {
    if (expert < 0) continue;
    const int rank = shape.rank_of(expert);
    const int forwarder = shape.has_two_hops() ? shape.node_of(rank) * shape.ranks_per_node +
                                                     source % shape.ranks_per_node
                                               : source;
    ++traffic.selections;
    if (is_new(shape.node_of(rank), nodes)) {
      ++traffic.node_pairs;
      if (shape.has_two_hops()) carry(source, forwarder);
    }
    const bool is_new_rank = is_new(rank, ranks);
    if (is_new_rank) ++traffic.rank_pairs;
    if (is_new_rank || shape.format.by_expert) carry(forwarder, rank);
  }
}

}  // namespace

Traffic::Traffic(const Tokens& of) {
  const Shape& shape = of.shape();
  for (int source = 0; source < shape.ranks; ++source) {
    for (int token = 0; token < shape.tokens_of(source); ++token)
      add_token(shape, source, of.experts_of(source, token), *this);
  }
  for (double* total :
       {&local, &intranode, &internode, &tokens, &selections, &rank_pairs, &node_pairs})
    *total /= shape.ranks;
}

}  // namespace accelbench::experts
