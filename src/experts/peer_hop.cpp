// A hop over peer memory: rows are written straight to their final places, and answers are read
// from where the experts left them. One inbox is enough, because a rank starts its next dispatch
// only after the meeting of combine, to which each member came having finished with its inbox.

#include "experts/hop.hpp"

namespace accelbench::experts {
namespace {

using Post = ops::Meet::Post;

class PeerHop final : public Hop {
 public:
  PeerHop(Device& device, Stream& stream, const HopPlan& plan, const Links& links, double deadline)
      : Hop(device, stream, plan, links.arenas.at(plan.ranks.at(plan.own))),
        device_(device),
        apart_(links.shares_queues),
        deadline_(deadline),
        boards_{own(plan.counts)} {
    const ops::RowFormat& format = plan.hop.format;
    const int64_t first_row = format.by_expert ? plan.own * plan.rows_from_each : 0;
    for (const int rank : plan.ranks) {
      const View arena = links.arenas.at(rank);
      boards_.push_back(arena.at(plan.board_memory.offset));
      inboxes_.push_back(arena.at(plan.inbox.offset + first_row * format.bytes()));
      answers_.push_back(arena.at(plan.answers.offset + first_row * format.bf16_bytes()));
    }
  }

  std::vector<Phase> dispatch() override {
    const bool by_expert = plan().hop.format.by_expert;
    std::vector<Phase> phases{[this](const HopRows& rows) { route(rows); }};
    // Rows sent by expert have a region to themselves, so their counts can follow them.
    if (!by_expert) meet(Post::all_counts, phases);
    phases.emplace_back([this](const HopRows& rows) { scatter(rows, inboxes_); });
    meet(by_expert ? Post::own_counts : Post::nothing, phases);
    return phases;
  }

  std::vector<Phase> combine() override {
    std::vector<Phase> phases;
    meet(Post::nothing, phases);
    phases.emplace_back([this](const HopRows& rows) { gather(rows, answers_); });
    return phases;
  }

 private:
  void meet(Post post, std::vector<Phase>& phases) {
    if (plan().hop.members == 1 && post != Post::all_counts) return;
    const auto add = [&](bool signals, bool waits) {
      const std::shared_ptr<Kernel> kernel =
          device_.prepare(ops::Meet{plan().board, plan().own, post, signals, waits, deadline_});
      phases.emplace_back(
          [this, kernel](const HopRows& /*rows*/) { kernel->launch(stream(), boards_); });
    };
    add(true, !apart_);
    if (apart_) add(false, true);
  }

  Device& device_;
  bool apart_;
  double deadline_;
  Arguments boards_;
  std::vector<View> inboxes_;
  std::vector<View> answers_;
};

}  // namespace

std::unique_ptr<Hop> make_peer_hop(Device& device, Stream& stream, const HopPlan& plan,
                                   const Links& links, double deadline) {
  return std::make_unique<PeerHop>(device, stream, plan, links, deadline);
}

}  // namespace accelbench::experts
