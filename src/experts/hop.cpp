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
      : Hop(device, stream, plan, links),
        device_(device),
        apart_(links.shares_queues),
        deadline_(deadline),
        signal_buffers_{own(plan.counts)} {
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
    std::vector<Phase> phases{[this](const HopRows& rows) { route(rows); }};
    // Rows sent by expert have a region to themselves, so their counts can follow them.
    if (!by_expert) barrier(Post::all_counts, phases);
    phases.emplace_back([this](const HopRows& rows) { scatter(rows, inboxes_); });
    barrier(by_expert ? Post::own_counts : Post::nothing, phases);
    return phases;
  }

  std::vector<Phase> combine() override {
    std::vector<Phase> phases;
    barrier(Post::nothing, phases);
    phases.emplace_back([this](const HopRows& rows) { gather(rows, expert_outputs_); });
    return phases;
  }

 private:
  void barrier(Post post, std::vector<Phase>& phases) {
    if (plan().hop.members == 1 && post != Post::all_counts) return;
    const auto add = [&](bool signals, bool waits) {
      const std::shared_ptr<Kernel> kernel = device_.prepare(
          ops::PeerBarrier{plan().signal_layout, plan().own, post, signals, waits, deadline_});
      phases.emplace_back(
          [this, kernel](const HopRows& /*rows*/) { kernel->launch(stream(), signal_buffers_); });
    };
    add(true, !apart_);
    if (apart_) add(false, true);
  }

  Device& device_;
  bool apart_;
  double deadline_;
  Arguments signal_buffers_;
  std::vector<View> inboxes_;
  std::vector<View> expert_outputs_;
};

/// A hop by messages. Their sizes are the host's to give, so it reads the counts while the rows are
/// being packed, and swaps them with the other members' hosts.
class MessageHop final : public Hop {
 public:
  MessageHop(Device& device, Stream& stream, const HopPlan& plan, const Links& links)
      : Hop(device, stream, plan, links),
        hosts_(*links.hosts),
        communicator_(*links.communicator),
        bins_each_(plan.hop.bins() / plan.hop.members),
        counts_(2 * plan.counts.bytes + kCountBytes, PageSize::ordinary),
        pin_(device.pin(counts_.data(), counts_.bytes())),
        counted_(device.create_event()) {}

  std::vector<Phase> dispatch() override {
    return {[this](const HopRows& rows) {
      route(rows);
      stream().download(counts_.data(), own(plan().counts), plan().counts.bytes, CopyEngine::dma);
      stream().record(*counted_);
      scatter(rows, {own(plan().outbox)});
      counted_->wait();
      swap_counts();
      const int row_bytes = plan().hop.format.bytes();
      communicator_.send_receive(stream(), in_outbox(plan().outbox, row_bytes),
                                 in_inbox(plan().inbox, row_bytes));
    }};
  }

  std::vector<Phase> combine() override {
    return {[this](const HopRows& rows) {
      const int row_bytes = plan().hop.format.bf16_bytes();
      communicator_.send_receive(stream(), in_inbox(plan().expert_outputs, row_bytes),
                                 in_outbox(plan().returned, row_bytes));
      gather(rows, {own(plan().returned)});
    }};
  }

 private:
  int32_t* sent_to(int64_t member) const {
    return reinterpret_cast<int32_t*>(counts_.data()) + member * bins_each_;
  }
  int32_t* received_from(int member) const { return sent_to(plan().hop.members + member); }

  /// Leaves in the signal buffer what a barrier would.
  void swap_counts() {
    const int members = plan().hop.members;
    std::vector<HostSend> sends;
    std::vector<HostReceive> receives;
    for (int member = 0; member < members; ++member) {
      sends.push_back({plan().ranks[member], sent_to(member), bins_each_ * kCountBytes});
      receives.push_back({plan().ranks[member], received_from(member), bins_each_ * kCountBytes});
    }
    hosts_.send_receive(sends, receives);

    const auto post = [&](int64_t offset, const int32_t* counts, int64_t bytes) {
      stream().upload(own(plan().signal_buffer).at(offset),
                      reinterpret_cast<const std::byte*>(counts), bytes, CopyEngine::dma);
    };
    if (plan().hop.format.by_expert)
      return post(plan().signal_layout.posted_by(0), received_from(0), plan().counts.bytes);
    int32_t* total = received_from(members);
    *total = std::reduce(received_from(0), total);
    post(plan().signal_layout.row_count(), total, kCountBytes);
  }

  /// One for each member, from its counts. They lie together unless each has `spacing` rows.
  std::vector<DeviceMessage> messages(Region region, int row_bytes, const int32_t* counts,
                                      int64_t spacing) const {
    std::vector<DeviceMessage> each;
    int64_t first = 0;
    for (const int rank : plan().ranks) {
      const int64_t rows = std::reduce(counts, counts + bins_each_);
      each.push_back({rank, own(region).at(first * row_bytes), rows * row_bytes});
      first += spacing > 0 ? spacing : rows;
      counts += bins_each_;
    }
    return each;
  }
  std::vector<DeviceMessage> in_outbox(Region region, int row_bytes) const {
    return messages(region, row_bytes, sent_to(0), 0);
  }
  std::vector<DeviceMessage> in_inbox(Region region, int row_bytes) const {
    return messages(region, row_bytes, received_from(0),
                    plan().hop.format.by_expert ? plan().rows_from_each : 0);
  }

  Exchange& hosts_;
  Communicator& communicator_;
  int bins_each_;
  /// Those sent, those received, and the total received.
  Pages counts_;
  std::unique_ptr<Pin> pin_;
  std::unique_ptr<Event> counted_;
};

/// A hop whose sizes do not depend on the routes, as a compiler of whole programs needs. The host
/// reads nothing, and the padding travels too.
class DenseHop final : public Hop {
 public:
  DenseHop(Device& device, Stream& stream, const HopPlan& plan, const Links& links)
      : Hop(device, stream, plan, links), communicator_(*links.communicator) {}

  std::vector<Phase> dispatch() override {
    return {[this](const HopRows& rows) {
      route(rows);
      scatter(rows, parts_of(plan().outbox));
      trade(own(plan().signal_buffer).at(plan().signal_layout.posted_by(0)), plan().counts);
      trade(own(plan().inbox), plan().outbox);
    }};
  }

  std::vector<Phase> combine() override {
    return {[this](const HopRows& rows) {
      trade(own(plan().returned), plan().expert_outputs);
      gather(rows, parts_of(plan().returned));
    }};
  }

 private:
  std::vector<View> parts_of(Region region) const {
    std::vector<View> parts(plan().hop.members);
    for (int64_t member = 0; member < std::ssize(parts); ++member)
      parts[member] = own(region).at(member * region.bytes / std::ssize(parts));
    return parts;
  }
  void trade(View to, Region from) const {
    communicator_.all_to_all(stream(), to, own(from), from.bytes / plan().hop.members);
  }

  Communicator& communicator_;
};

}  // namespace

std::unique_ptr<Hop> Hop::make(Device& device, Stream& stream, const HopPlan& plan,
                               const Links& links, double deadline) {
  if (plan.is_dense) return std::make_unique<DenseHop>(device, stream, plan, links);
  if (plan.hop.staged) return std::make_unique<MessageHop>(device, stream, plan, links);
  return std::make_unique<PeerHop>(device, stream, plan, links, deadline);
}

Hop::Hop(Device& device, Stream& stream, const HopPlan& plan, const Links& links)
    : stream_(stream),
      plan_(plan),
      arena_(links.arenas.at(plan.ranks.at(plan.own))),
      route_(device.prepare(ops::RouteRows{plan.hop})),
      scatter_(device.prepare(ops::ScatterRows{plan.hop})),
      gather_(device.prepare(ops::GatherRows{plan.hop})) {}

void Hop::route(const HopRows& rows) const {
  route_->launch(stream_, {rows.routes, rows.count, own(plan_.places), own(plan_.counts)});
}

void Hop::move(Kernel& kernel, const HopRows& rows, View moved,
               const std::vector<View>& targets) const {
  Arguments arguments{rows.routes, rows.count, own(plan_.places),
                      own(plan_.signal_buffer).at(plan_.signal_layout.first_rows()), moved};
  arguments.insert(arguments.end(), targets.begin(), targets.end());
  kernel.launch(stream_, arguments);
}

}  // namespace accelbench::experts
