#pragma once

#include "core/portable.hpp"
#include "ops/operand.hpp"

namespace accelbench::ops {

/// The most ranks whose memory one kernel can address.
constexpr int kMostPeers = 128;

/// A wait that passed its deadline.
struct BarrierFault {
  /// The barrier's number; zero if there has been none.
  uint64_t expected;
  uint64_t seen;
  int64_t member;
};

/// One member's memory for its barriers, which starts as zeros. Offsets are in bytes.
struct SignalBuffer {
  int members = 0;
  /// How many int32 each member posts.
  int words = 0;

  static constexpr int64_t kFault = 0;
  /// How many barriers this member has reached.
  static constexpr int64_t kReached = sizeof(BarrierFault);
  /// For a kernel to count its thread blocks in. It is zero between kernels.
  static constexpr int64_t kBlocks = kReached + sizeof(uint64_t);
  /// How many barriers each member has reached, which it alone writes.
  static constexpr int64_t kFlags = kBlocks + sizeof(uint64_t);

  ACCELBENCH_SHARED int64_t posted_by(int member) const {
    return kFlags + 8 * members + int64_t{4} * member * words;
  }
  /// For each member, the rows that it gets from members before this one.
  ACCELBENCH_SHARED int64_t first_rows() const { return posted_by(members); }
  /// The rows that this member gets.
  ACCELBENCH_SHARED int64_t row_count() const { return first_rows() + int64_t{4} * members; }
  ACCELBENCH_SHARED int64_t bytes() const { return row_count() + 4; }

  bool operator==(const SignalBuffer&) const = default;
};

/// A barrier among ranks that can write each other's memory. What a member's stream did before it
/// signals can be read by every member after it has waited. Flags only grow, so none is ever
/// cleared, and a captured barrier can be replayed.
struct PeerBarrier {
  static constexpr const char* kName = "peer_barrier";
  /// Each member's signal buffer follows `kCounts`, this one's included.
  enum Slot { kCounts, kFirstBuffer };

  enum class Post {
    nothing,
    /// A count of rows for each member, to all; from these `first_rows` and `row_count` are found.
    all_counts,
    /// To each member, its own `words` of the counts.
    own_counts
  };

  SignalBuffer layout;
  int own = 0;
  Post post = Post::nothing;
  // Ranks that share a device do these apart, so that none waits for work queued after it.
  bool signals = true;
  bool waits = true;
  /// In seconds. A wait that passes it leaves a fault in the signal buffer, and later ones end at
  /// once.
  double deadline = 0;

  void validate() const;
  Operands operands() const;
  bool operator==(const PeerBarrier&) const = default;

  /// A default one stands for none.
  ACCELBENCH_SHARED bool exists() const { return layout.members > 0; }

  /// The whole protocol, for any team of workers. `Team` gives `first()` and `size()`,
  /// `synchronise()`, `publish(flag, value)`, which releases the whole team's writes to other
  /// devices, `read(flag)`, which acquires, `claim(word, value)`, which replaces only a zero,
  /// `relax()` and `seconds()`.
  template <typename Team>
  ACCELBENCH_SHARED void run(const Team& team, const int32_t* counts,
                             std::byte* const* buffers) const {
    const uint64_t number = reached(buffers) + (signals ? 1 : 0);
    if (signals) {
      signal(team, counts, buffers, number);
      if (team.first() == 0) reached(buffers) = number;
    }
    if (waits) wait(team, buffers, number);
  }

  // Its parts, for a kernel in which one team signals and all wait.

  ACCELBENCH_SHARED uint64_t& reached(std::byte* const* buffers) const {
    return at<uint64_t>(buffers[own], SignalBuffer::kReached);
  }

  template <typename Team>
  ACCELBENCH_SHARED void signal(const Team& team, const int32_t* counts, std::byte* const* buffers,
                                uint64_t number) const {
    if (post != Post::nothing) post_counts(team, counts, buffers);
    team.synchronise();
    for (int member = team.first(); member < layout.members; member += team.size())
      team.publish(flag(buffers[member], own), number);
  }

  template <typename Team>
  ACCELBENCH_SHARED void wait(const Team& team, std::byte* const* buffers, uint64_t number) const {
    for (int member = team.first(); member < layout.members; member += team.size())
      await(team, buffers[own], member, number);
    team.synchronise();
    if (post == Post::all_counts) add_up_counts(team, buffers[own]);
  }

 private:
  template <typename T>
  ACCELBENCH_SHARED static T& at(std::byte* memory, int64_t offset) {
    return *reinterpret_cast<T*>(memory + offset);
  }
  ACCELBENCH_SHARED static uint64_t& flag(std::byte* memory, int64_t member) {
    return at<uint64_t>(memory, SignalBuffer::kFlags + 8 * member);
  }
  ACCELBENCH_SHARED int32_t& posted(std::byte* memory, int member, int64_t word) const {
    return at<int32_t>(memory, layout.posted_by(member) + 4 * word);
  }

  template <typename Team>
  ACCELBENCH_SHARED void post_counts(const Team& team, const int32_t* counts,
                                     std::byte* const* buffers) const {
    for (int i = team.first(); i < layout.members * layout.words; i += team.size())
      posted(buffers[i / layout.words], own, i % layout.words) =
          counts[post == Post::own_counts ? i : i % layout.words];
  }

  template <typename Team>
  ACCELBENCH_SHARED void await(const Team& team, std::byte* memory, int member,
                               uint64_t number) const {
    auto& fault = at<BarrierFault>(memory, SignalBuffer::kFault);
    const double start = team.seconds();
    for (uint64_t seen = 0; (seen = team.read(flag(memory, member))) < number; team.relax()) {
      if (team.read(fault.expected) != 0) return;
      if (team.seconds() - start > deadline && team.claim(fault.expected, number)) {
        fault.seen = seen;
        fault.member = member;
      }
    }
  }

  template <typename Team>
  ACCELBENCH_SHARED void add_up_counts(const Team& team, std::byte* memory) const {
    for (int member = team.first(); member < layout.members; member += team.size()) {
      int32_t rows = 0;
      for (int source = 0; source < layout.members; ++source) {
        if (source == own) at<int32_t>(memory, layout.first_rows() + int64_t{4} * member) = rows;
        rows += posted(memory, source, member);
      }
      if (member == own) at<int32_t>(memory, layout.row_count()) = rows;
    }
  }
};

}  // namespace accelbench::ops
