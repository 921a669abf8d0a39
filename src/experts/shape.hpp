#pragma once

#include "ops/expert_rows.hpp"

/// Expert-parallel dispatch and combine, written once against `ops`.
namespace accelbench::experts {

enum class Routing { uniform, group_limited, skewed, one_hot };

/// The work of all ranks. Rank r holds the r-th run of experts, and a node is a run of ranks.
struct Shape {
  int ranks = 1;
  int ranks_per_node = 1;
  /// On each rank.
  int tokens = 0;
  int experts = 0;
  /// `by_expert` is low-latency mode.
  ops::RowFormat format;
  Routing routing = Routing::uniform;
  /// The share of slots that name no expert.
  double masked = 0;
  /// Whether the tokens fall evenly from `tokens` on the first rank to none on the last.
  bool uneven = false;
  int64_t seed = 0;
  /// What messages call rank 0, where these ranks are a part of a run's.
  int first_rank = 0;

  int nodes() const { return ranks / ranks_per_node; }
  int node_of(int rank) const { return rank / ranks_per_node; }
  int experts_per_rank() const { return experts / ranks; }
  int rank_of(int expert) const { return expert / experts_per_rank(); }
  int tokens_of(int rank) const;
  /// Whether rows go to one rank of each node, which passes them on.
  bool has_two_hops() const { return !format.by_expert && nodes() > 1 && ranks_per_node > 1; }
  /// How many nodes `group_limited` lets a token reach.
  int reachable_nodes() const;

  /// Throws UsageError, with the numbers.
  void validate() const;
};

}  // namespace accelbench::experts
