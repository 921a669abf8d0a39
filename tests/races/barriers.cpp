// Built with ThreadSanitizer: threads dispatch and combine with the cpu back end's kernels, ordered
// only by the barriers that the GPU kernels use too. Given an argument it leaves out the barrier of
// combine, to show that the sanitizer would see a hole in the protocol.

#include <random>
#include <thread>

#include "backends/cpu/kernels.hpp"
#include "experts/plan.hpp"
#include "experts/tokens.hpp"

namespace accelbench {
namespace {

using Memory = std::vector<std::byte>;
using Post = ops::PeerBarrier::Post;

constexpr int kRanks = 4;
constexpr int kEpochs = 200;

class Member {
 public:
  Member(const experts::Shape& shape, std::vector<Memory>& arenas, int rank)
      : shape_(shape),
        arenas_(arenas),
        rank_(rank),
        plan_(experts::RankPlan(shape, {}, rank).hops.front()),
        chance_(rank + 1) {}

  void run_epoch(int epoch, bool waits_in_combine) {
    const ops::RowFormat& format = shape_.format;
    const experts::Tokens tokens(shape_, epoch);
    Memory rows(static_cast<size_t>(shape_.tokens) * format.bf16_bytes());
    Memory routes(static_cast<size_t>(shape_.tokens) * format.route_bytes());
    for (int64_t token = 0; token < shape_.tokens; ++token) {
      tokens.write_input(rank_, static_cast<int>(token), &rows[token * format.input_bytes()]);
      tokens.write_route(rank_, static_cast<int>(token), &routes[token * format.route_bytes()]);
    }
    const auto with_targets = [&](experts::Region region, int row_bytes) {
      return in_every_arena(
          {routes.data(), nullptr, own(plan_.places), own(plan_.counts),
           own(plan_.signal_buffer) + plan_.signal_layout.first_rows(), rows.data()},
          region.offset + (format.by_expert ? rank_ * plan_.rows_from_each * row_bytes : 0));
    };

    if (!format.by_expert) {
      run(ops::RouteRows{plan_.hop},
          {routes.data(), nullptr, own(plan_.places), own(plan_.counts)});
      barrier(Post::all_counts);
    }
    run(ops::ScatterRows{plan_.hop}, with_targets(plan_.inbox, format.bytes()));
    barrier(format.by_expert ? Post::own_counts : Post::nothing);
    run(ops::ExpertOutputs{format, plan_.inbox_rows(), rank_ * shape_.experts_per_rank(),
                           shape_.experts_per_rank()},
        {own(plan_.inbox), own(plan_.expert_outputs)});
    if (waits_in_combine) barrier(Post::nothing);
    run(ops::GatherRows{plan_.hop}, with_targets(plan_.expert_outputs, format.bf16_bytes()));
  }

  bool has_fault() const {
    return reinterpret_cast<const ops::BarrierFault*>(own(plan_.signal_buffer))->expected != 0;
  }

 private:
  std::byte* own(experts::Region region) const { return arenas_[rank_].data() + region.offset; }

  cpu::Addresses in_every_arena(cpu::Addresses before, int64_t offset) const {
    for (Memory& arena : arenas_) before.push_back(arena.data() + offset);
    return before;
  }

  template <typename Op>
  void run(const Op& op, const cpu::Addresses& addresses) {
    if (chance_() % 16 == 0)
      std::this_thread::sleep_for(std::chrono::microseconds(chance_() % 300));
    cpu::routine_for(op).run(addresses);
  }

  void barrier(Post post) {
    run(ops::PeerBarrier{.layout = plan_.signal_layout, .own = rank_, .post = post, .deadline = 60},
        in_every_arena({own(plan_.counts)}, plan_.signal_buffer.offset));
  }

  const experts::Shape& shape_;
  std::vector<Memory>& arenas_;
  int rank_;
  experts::HopPlan plan_;
  std::minstd_rand chance_;
};

bool all_came(bool by_expert, bool waits_in_combine) {
  const experts::Shape shape{kRanks, kRanks, 5, 8, {128, 3, DType::fp8, by_expert}};
  std::vector<Memory> arenas(kRanks, Memory(experts::RankPlan(shape, {}, 0).arena_bytes));
  std::vector<Member> members;
  members.reserve(kRanks);
  std::vector<std::jthread> threads;
  for (int rank = 0; rank < kRanks; ++rank) {
    threads.emplace_back([&, member = &members.emplace_back(shape, arenas, rank)] {
      for (int epoch = 0; epoch < kEpochs; ++epoch) member->run_epoch(epoch, waits_in_combine);
    });
  }
  threads.clear();
  return std::ranges::none_of(members, &Member::has_fault);
}

}  // namespace
}  // namespace accelbench

int main(int count, char** /*words*/) {
  return accelbench::all_came(false, count == 1) && accelbench::all_came(true, count == 1) ? 0 : 1;
}
