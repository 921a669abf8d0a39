#include "experts/hop.hpp"

#include <numeric>

#include "device/communicator.hpp"
#include "os/machine.hpp"

namespace accelbench::experts {
namespace {

using Post = ops::PeerBarrier::Post;

constexpr int64_t kCountBytes = sizeof(int32_t);

/// A hop over peer memory: rows are written straight to their final places, and expert outputs are
/// read from where the experts left them. One inbox is enough, because a rank starts its next
/// dispatch only after the barrier of combine, to which each member came having finished with its
/// inbox.
class PeerHop final : public Hop {
 public:
  PeerHop(Device& device, Stream& stream, const HopPlan& plan, const Links& links, double deadline)
      : Hop(device, stream, plan, links), apart_(links.shares_queues), deadline_(deadline) {
    const ops::RowFormat& format = plan.hop.format;
    const int64_t first_row = format.by_expert ? plan.own * plan.rows_from_each : 0;
    for (const int rank : plan.ranks) {
      const View arena = links.arenas.at(rank);
      signal_buffers_.push_back(arena.at(plan.signal_buffer.offset));
      inboxes_.push_back(arena.at(plan.inbox.offset + first_row * format.bytes()));
      expert_outputs_.push_back(
          arena.at(plan.expert_outputs.offset + first_row * format.bf16_bytes()));
    }
  }

  std::vector<Phase> dispatch() override {
    const bool by_expert = plan().hop.format.by_expert;
    std::vector<Phase> phases;
    // Rows sent by expert have a region to themselves, so their counts can follow them.
    if (!by_expert) {
      phases.push_back(route());
      add_barrier(Post::all_counts, phases);
    }
    if (is_alone()) {
      phases.push_back(scatter(inboxes_));
      return phases;
    }
    const Post post = by_expert ? Post::own_counts : Post::nothing;
    phases.push_back(scatter(with_signal_buffers(inboxes_), signal(post)));
    add_wait(post, phases);
    return phases;
  }

  std::vector<Phase> combine() override {
    // All the gather's blocks would wait, and keep other ranks' work off a device that they share.
    if (plan().hop.format.by_expert && !apart_ && !is_alone())
      return {gather(with_signal_buffers(expert_outputs_), signal(Post::nothing))};
    std::vector<Phase> phases;
    if (!is_alone()) add_barrier(Post::nothing, phases);
    phases.push_back(gather(expert_outputs_));
    return phases;
  }

 private:
  bool is_alone() const { return plan().hop.members == 1; }

  std::vector<View> with_signal_buffers(std::vector<View> first) const {
    first.insert(first.end(), signal_buffers_.begin(), signal_buffers_.end());
    return first;
  }

  /// It waits too, unless that is left to `add_wait`.
  ops::PeerBarrier signal(Post post) const {
    return {plan().signal_layout, plan().own, post, true, !apart_, deadline_};
  }
  void add_wait(Post post, std::vector<Phase>& phases) const {
    if (apart_) add({plan().signal_layout, plan().own, post, false, true, deadline_}, phases);
  }
  void add_barrier(Post post, std::vector<Phase>& phases) const {
    add(signal(post), phases);
    add_wait(post, phases);
  }
  void add(const ops::PeerBarrier& op, std::vector<Phase>& phases) const {
    phases.emplace_back([this, kernel = std::shared_ptr<Kernel>(device().prepare(op)),
                         operands = with_signal_buffers({own(plan().counts)})](
                            const HopRows& /*rows*/) { kernel->launch(stream(), operands); });
  }

  bool apart_;
  double deadline_;
  std::vector<View> signal_buffers_;
  std::vector<View> inboxes_;
  std::vector<View> expert_outputs_;
};

/// A hop by messages of one size. The counts travel beside them, from device to device, so the host
/// waits for nothing.
class FixedSizeHop final : public Hop {
 public:
  FixedSizeHop(Device& device, Stream& stream, const HopPlan& plan, const Links& links)
      : Hop(device, stream, plan, links), communicator_(*links.communicator) {}

  std::vector<Phase> dispatch() override {
    std::vector<Phase> phases;
    if (!plan().hop.format.by_expert) phases.push_back(route());
    phases.push_back(scatter({own(plan().outbox)}));
    phases.emplace_back([this](const HopRows& rows) {
      trade({{own(plan().inbox), plan().outbox, rows.capacity * plan().hop.format.bytes()},
             {own(plan().signal_buffer).at(plan().signal_layout.posted_by(0)), plan().counts,
              plan().counts.bytes / plan().hop.members}});
    });
    return phases;
  }

  std::vector<Phase> combine() override {
    return {[this](const HopRows& rows) {
              trade({{own(plan().returned), plan().expert_outputs,
                      rows.capacity * plan().hop.format.bf16_bytes()}});
            },
            gather({own(plan().returned)})};
  }

 private:
  /// Each member has an equal part of both, whose first `used` bytes hold all that matters.
  struct Parts {
    View to;
    Region from;
    int64_t used;
  };

  void trade(std::initializer_list<Parts> all) const {
    std::vector<DeviceMessage> sends;
    std::vector<DeviceMessage> receives;
    for (const auto& [to, from, used] : all) {
      const int64_t part = from.bytes / plan().hop.members;
      if (plan().kind == Transport::Kind::all_to_all) {
        communicator_.all_to_all(stream(), to, own(from), part);
        continue;
      }
      for (int member = 0; member < plan().hop.members; ++member) {
        sends.push_back({plan().ranks[member], own(from).at(member * part), used});
        receives.push_back({plan().ranks[member], to.at(member * part), used});
      }
    }
    if (!sends.empty()) communicator_.send_receive(stream(), sends, receives);
  }

  Communicator& communicator_;
};

/// A hop by messages of the exact sizes. Those are the host's to give, so it reads the counts while
/// the rows are being packed, and swaps them with the other members' hosts.
class ExactSizeHop final : public Hop {
 public:
  ExactSizeHop(Device& device, Stream& stream, const HopPlan& plan, const Links& links)
      : Hop(device, stream, plan, links),
        hosts_(*links.hosts),
        communicator_(*links.communicator),
        counts_(2 * plan.counts.bytes + kCountBytes, PageSize::ordinary),
        pin_(device.pin(counts_.data(), counts_.bytes())),
        counted_(device.create_event()) {}

  std::vector<Phase> dispatch() override {
    return {route(),
            [this](const HopRows& /*rows*/) {
              stream().download(counts_.data(), own(plan().counts), plan().counts.bytes,
                                CopyEngine::dma);
              stream().record(*counted_);
            },
            scatter({own(plan().outbox)}),
            [this](const HopRows& /*rows*/) {
              counted_->wait();
              swap_counts();
              const int row_bytes = plan().hop.format.bytes();
              communicator_.send_receive(stream(), messages(plan().outbox, row_bytes, sent()),
                                         messages(plan().inbox, row_bytes, received()));
            }};
  }

  std::vector<Phase> combine() override {
    return {[this](const HopRows& /*rows*/) {
              const int row_bytes = plan().hop.format.bf16_bytes();
              communicator_.send_receive(stream(),
                                         messages(plan().expert_outputs, row_bytes, received()),
                                         messages(plan().returned, row_bytes, sent()));
            },
            gather({own(plan().returned)})};
  }

 private:
  int32_t* sent() const { return reinterpret_cast<int32_t*>(counts_.data()); }
  int32_t* received() const { return sent() + plan().hop.members; }

  /// Leaves in the signal buffer what a barrier would.
  void swap_counts() {
    const int members = plan().hop.members;
    std::vector<HostSend> sends;
    std::vector<HostReceive> receives;
    for (int member = 0; member < members; ++member) {
      sends.push_back({plan().ranks[member], sent() + member, kCountBytes});
      receives.push_back({plan().ranks[member], received() + member, kCountBytes});
    }
    hosts_.send_receive(sends, receives);

    int32_t* total = received() + members;
    *total = std::reduce(received(), total);
    stream().upload(own(plan().signal_buffer).at(plan().signal_layout.row_count()),
                    reinterpret_cast<const std::byte*>(total), kCountBytes, CopyEngine::dma);
  }

  /// One for each member, end to end.
  std::vector<DeviceMessage> messages(Region region, int64_t row_bytes,
                                      const int32_t* counts) const {
    std::vector<DeviceMessage> each;
    View next = own(region);
    for (const int rank : plan().ranks) {
      each.push_back({rank, next, *counts++ * row_bytes});
      next = next.at(each.back().bytes);
    }
    return each;
  }

  Exchange& hosts_;
  Communicator& communicator_;
  /// Those sent, those received, and the total received.
  Pages counts_;
  std::unique_ptr<Pin> pin_;
  std::unique_ptr<Event> counted_;
};

}  // namespace

std::unique_ptr<Hop> Hop::make(Device& device, Stream& stream, const HopPlan& plan,
                               const Links& links, double deadline) {
  if (!plan.hop.staged) return std::make_unique<PeerHop>(device, stream, plan, links, deadline);
  if (plan.waits_for_host()) return std::make_unique<ExactSizeHop>(device, stream, plan, links);
  return std::make_unique<FixedSizeHop>(device, stream, plan, links);
}

Hop::Hop(Device& device, Stream& stream, const HopPlan& plan, const Links& links)
    : device_(device),
      stream_(stream),
      plan_(plan),
      arena_(links.arenas.at(plan.ranks.at(plan.own))) {}

Phase Hop::route() const {
  const std::shared_ptr<Kernel> kernel = device_.prepare(ops::RouteRows{plan_.hop});
  return [this, kernel](const HopRows& rows) {
    kernel->launch(stream_, {rows.routes, rows.count, own(plan_.places), own(plan_.counts)});
  };
}

Phase Hop::move(const ops::Op& op, View HopRows::* moved, std::vector<View> peers) const {
  const std::shared_ptr<Kernel> kernel = device_.prepare(op);
  return [this, kernel, moved, peers = std::move(peers)](const HopRows& rows) {
    Arguments arguments{rows.routes,
                        rows.count,
                        own(plan_.places),
                        own(plan_.counts),
                        own(plan_.signal_buffer).at(plan_.signal_layout.first_rows()),
                        rows.*moved};
    arguments.insert(arguments.end(), peers.begin(), peers.end());
    kernel->launch(stream_, arguments);
  };
}

}  // namespace accelbench::experts
