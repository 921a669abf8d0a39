#pragma once

#include "experts/tokens.hpp"

namespace accelbench::experts {

/// The rows of one dispatch, as a mean over the ranks. Combine returns one for each.
struct Traffic {
  // What each kind of link carries, both hops counted.
  double local = 0;
  double intranode = 0;
  double internode = 0;

  double tokens = 0;
  /// Slots that name an expert.
  double selections = 0;
  /// Distinct pairs of a token and a rank that it reaches, its own included; likewise of nodes.
  double rank_pairs = 0;
  double node_pairs = 0;

  explicit Traffic(const Tokens& of);
};

}  // namespace accelbench::experts
