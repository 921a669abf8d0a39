#include "experts/plan.hpp"

#include <algorithm>
#include <utility>

namespace accelbench::experts {
namespace {

/// The ranks `first, first + step, ...`
struct Members {
  int first;
  int step;
  int count;
};

HopPlan plan_hop(ops::Hop hop, Members members, int rank, int most_rows, int64_t& arena_bytes,
                 bool is_dense = false) {
  const ops::RowFormat& format = hop.format;
  hop.members = members.count;
  HopPlan plan{
      .own = (rank - members.first) / members.step,
      .signal_layout = {members.count, format.by_expert ? hop.experts_each : members.count},
      .rows_from_each =
          int64_t{most_rows} * (format.by_expert ? std::min(format.topk, hop.experts_each) : 1),
      .is_dense = is_dense};
  for (int member = 0; member < members.count; ++member)
    plan.ranks.push_back(members.first + member * members.step);

  const int64_t outbox_rows = is_dense     ? plan.rows_from_each * members.count
                              : hop.staged ? int64_t{most_rows} * std::min(format.topk, hop.bins())
                                           : 0;
  hop.target_rows = hop.staged
                        ? outbox_rows
                        : plan.rows_from_each * (format.by_expert || is_dense ? 1 : members.count);
  plan.hop = hop;

  const auto take = [&](int64_t bytes) {
    return Region{std::exchange(arena_bytes, arena_bytes + round_up<int64_t>(bytes, 256)), bytes};
  };
  plan.signal_buffer = take(plan.signal_layout.bytes());
  plan.inbox = take(plan.inbox_rows() * format.bytes());
  plan.expert_outputs = take(plan.inbox_rows() * format.bf16_bytes());
  plan.places = take(int64_t{most_rows} * format.topk * int64_t{sizeof(ops::RowPlace)});
  plan.counts = take(hop.bins() * size_of(DType::int32));
  plan.outbox = take(outbox_rows * format.bytes());
  plan.returned = take(outbox_rows * format.bf16_bytes());
  return plan;
}

}  // namespace

RankPlan::RankPlan(const Shape& shape, const Transport& transport, int rank) {
  ops::Hop hop{.format = shape.format,
               .rows = shape.tokens_of(rank),
               .experts_each = shape.experts_per_rank(),
               .staged = transport.first == Transport::Kind::messages,
               .multiprocessors = transport.multiprocessors};
  if (!shape.has_two_hops()) {
    hops.push_back(plan_hop(hop, {0, 1, shape.ranks}, rank, shape.tokens, arena_bytes,
                            transport.first == Transport::Kind::all_to_all));
    return;
  }
  // First to the rank in the same position on each node, then within the node.
  const int width = shape.ranks_per_node;
  const int node = shape.node_of(rank);
  hop.experts_each = shape.experts / shape.nodes();
  hops.push_back(
      plan_hop(hop, {rank % width, width, shape.nodes()}, rank, shape.tokens, arena_bytes));
  hop.rows = shape.nodes() * shape.tokens;
  hop.forwards = true;
  hop.first_expert = node * hop.experts_each;
  hop.experts_each = shape.experts_per_rank();
  hop.staged = transport.second == Transport::Kind::messages;
  hops.push_back(plan_hop(hop, {node * width, 1, width}, rank, hop.rows, arena_bytes));
}

bool RankPlan::uses(Transport::Kind kind) const {
  return std::ranges::any_of(hops, [&](const HopPlan& plan) {
    return (plan.hop.staged || plan.is_dense) == (kind == Transport::Kind::messages);
  });
}

bool RankPlan::reaches_other_ranks_memory() const {
  return std::ranges::any_of(hops, [](const HopPlan& plan) {
    return !plan.hop.staged && !plan.is_dense && plan.hop.members > 1;
  });
}

}  // namespace accelbench::experts
