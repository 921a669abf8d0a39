#include "experts/shape.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "core/error.hpp"

namespace accelbench::experts {

int Shape::tokens_of(int rank) const {
  if (!uneven || ranks == 1) return tokens;
  return static_cast<int>(int64_t{tokens} * (ranks - 1 - rank) / (ranks - 1));
}

int Shape::reachable_nodes() const {
  return routing == Routing::group_limited ? std::min(nodes(), 4) : nodes();
}

void Shape::validate() const {
  const auto require = [](bool holds, const std::string& problem) {
    if (!holds) throw UsageError(problem);
  };
  require(experts % ranks == 0,
          fmt::format("{} experts do not divide over {} ranks", experts, ranks));
  require(ranks % ranks_per_node == 0,
          fmt::format("{} ranks do not divide into nodes of {} (ranks_per_node)", ranks,
                      ranks_per_node));
  require(format.topk <= experts,
          fmt::format("topk ({}) cannot exceed experts ({})", format.topk, experts));
  const int reachable = reachable_nodes() * (experts / nodes());
  require(format.topk <= reachable, fmt::format("topk ({}) cannot exceed the {} experts of the {} "
                                                "nodes that group_limited routing allows",
                                                format.topk, reachable, reachable_nodes()));
  require(format.hidden % ops::kValuesPerScale == 0,
          fmt::format("hidden ({}) must be a multiple of {}", format.hidden, ops::kValuesPerScale));
  require(masked <= 1, fmt::format("masked is a share from 0 to 1, not {}", masked));
  // Kernels count rows, and pieces of rows, in 32 bits.
  constexpr int64_t kMostPieces = 1 << 30;
  const int64_t pieces = int64_t{ranks} * tokens * std::max(format.topk, format.hidden / 256);
  require(pieces <= kMostPieces,
          fmt::format("{} tokens of {} values from each of {} ranks cannot fit in any device",
                      tokens, format.hidden, ranks));
}

}  // namespace accelbench::experts
