#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "ranks/group.hpp"

// Ranks cannot be asked over MPI which of them is stuck, so each keeps a small file in a folder,
// the board. Taking the board away tells them to leave.
namespace accelbench {

struct RankNote {
  /// In the order in which they get the blame, since each may cause the later ones on other ranks.
  enum class Ending { crashed, failed, unsupported, stopped, none };

  std::string phase;
  /// As in ranks::Process.
  int64_t calls = 0;
  bool waiting = false;
  /// Counts the rank's notes. One that is overdue keeps posting, to show that it is alive.
  int64_t serial = 0;
  Ending ending = Ending::none;
  /// The signal, or what was thrown.
  std::string cause;
  /// Seconds since 1970.
  double time = 0;
};

/// Does nothing where the board cannot be written, as on a host that does not share the folder.
void post_note(const std::string& board, int rank, const RankNote& note);
std::optional<RankNote> read_note(const std::string& board, int rank);
/// Whether any rank has posted an ending.
bool has_ending(const std::string& board);

/// What is known of the ranks after a fault.
struct Scene {
  std::vector<ranks::Place> places;
  std::vector<std::optional<RankNote>> notes;
  /// Ranks whose processes are known to be gone.
  std::vector<int> gone;
  /// The timeout, if it passed.
  std::optional<double> timeout;
  /// Ranks that have posted since then.
  std::set<int> alive;
};

struct Blame {
  /// Empty if none stands out.
  std::vector<int> ranks;
  RankNote::Ending ending = RankNote::Ending::none;
  /// It names those ranks first.
  std::string reason;
};

Blame assign_blame(const Scene& scene);

}  // namespace accelbench
