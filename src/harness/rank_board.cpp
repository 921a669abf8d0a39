#include "harness/rank_board.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <numeric>

#include "core/files.hpp"
#include "core/text.hpp"
#include "results/json.hpp"

namespace accelbench {
namespace {

using Ending = RankNote::Ending;

constexpr size_t kMostNamed = 8;

std::string note_path(const std::string& board, int rank) {
  return fmt::format("{}/rank-{}", board, rank);
}

std::string ending_path(const std::string& board) { return board + "/ending"; }

/// Unlike `replace_file` it does not wait for the disk, which would disturb a measurement.
bool write_quickly(const std::string& path, const std::string& text) {
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  return file.is_open() && write_all(file.get(), text);
}

class Inquiry {
 public:
  explicit Inquiry(const Scene& scene) : scene_(scene) {}

  std::optional<Blame> vanished() const {
    const std::vector<int> ranks = those([&](int rank) {
      return std::ranges::count(scene_.gone, rank) > 0 && note_of(rank).ending == Ending::none;
    });
    if (ranks.empty()) return std::nullopt;
    return Blame{ranks, Ending::crashed,
                 fmt::format("crash: {} ended without warning{}, as after SIGKILL or the "
                             "out-of-memory killer",
                             names_of(ranks), phase_of(ranks.front()))};
  }

  std::optional<Blame> first_to_end() const {
    const std::vector<int> ranks =
        those([&](int rank) { return note_of(rank).ending != Ending::none; });
    if (ranks.empty()) return std::nullopt;
    const int rank = std::ranges::min(
        ranks, {}, [&](int each) { return std::pair(note_of(each).ending, note_of(each).time); });
    const RankNote& note = note_of(rank);
    const bool by_signal = note.ending == Ending::crashed || note.ending == Ending::stopped;
    return Blame{
        {rank},
        note.ending,
        by_signal ? fmt::format("crash: {} was killed by {}{}", names_of({rank}), note.cause,
                                phase_of(rank))
                  : fmt::format("{} gave up{}: {}", names_of({rank}), phase_of(rank), note.cause)};
  }

  Blame hang(double timeout) const {
    const auto blame = [&](const std::vector<int>& ranks, const char* what) {
      return Blame{ranks, Ending::none,
                   fmt::format("hang: {} {}{}, and the case passed its timeout of {} s",
                               names_of(ranks), what, phase_of(ranks.front()), timeout)};
    };
    const std::vector<int> alive = those([&](int rank) { return scene_.alive.contains(rank); });
    const std::vector<int> silent =
        those([&](int rank) { return scene_.notes[rank] && !scene_.alive.contains(rank); });
    if (!silent.empty()) return blame(silent, "stopped answering");

    // Of the ranks that have come least far, those that wait for no other.
    const auto progress = [&](int rank) {
      return std::pair(note_of(rank).calls, note_of(rank).waiting);
    };
    if (!alive.empty()) {
      const auto least = progress(std::ranges::min(alive, {}, progress));
      const std::vector<int> behind =
          those([&](int rank) { return scene_.alive.contains(rank) && progress(rank) == least; });
      if (behind.size() < alive.size()) return blame(behind, "kept the others waiting");
    }
    const std::vector<int> unseen = those([&](int rank) { return !scene_.notes[rank]; });
    return {.reason = fmt::format(
                "hang: the case passed its timeout of {} s{}, and no one process was behind{}",
                timeout, alive.empty() ? "" : phase_of(alive.front()),
                unseen.empty() ? ""
                               : fmt::format(" among those that share the run folder; {} do not",
                                             unseen.size()))};
  }

 private:
  const RankNote& note_of(int rank) const {
    static const RankNote none;
    const std::optional<RankNote>& note = scene_.notes.at(rank);
    return note ? *note : none;
  }

  template <typename Test>
  std::vector<int> those(Test test) const {
    std::vector<int> ranks(scene_.notes.size());
    std::iota(ranks.begin(), ranks.end(), 0);
    std::erase_if(ranks, [&](int rank) { return !test(rank); });
    return ranks;
  }

  std::string names_of(const std::vector<int>& ranks) const {
    std::vector<std::string> names;
    for (size_t i = 0; i < std::min(ranks.size(), kMostNamed); ++i)
      names.push_back(ranks::name_of_rank(ranks[i], scene_.places.at(ranks[i]).host));
    if (ranks.size() > kMostNamed)
      names.push_back(fmt::format("{} more", ranks.size() - kMostNamed));
    return join(names, ", ");
  }

  std::string phase_of(int rank) const {
    const std::string& phase = note_of(rank).phase;
    return phase.empty() ? "" : fmt::format(" in phase '{}'", phase);
  }

  const Scene& scene_;
};

}  // namespace

void post_note(const std::string& board, int rank, const RankNote& note) {
  const std::string path = note_path(board, rank);
  const std::string text = dump({{"phase", note.phase},
                                 {"calls", note.calls},
                                 {"waiting", note.waiting},
                                 {"serial", note.serial},
                                 {"ending", note.ending},
                                 {"cause", note.cause},
                                 {"time", note.time}});
  if (write_quickly(path + ".new", text)) std::rename((path + ".new").c_str(), path.c_str());
  if (note.ending != Ending::none) write_quickly(ending_path(board), "");
}

std::optional<RankNote> read_note(const std::string& board, int rank) {
  try {
    const Json json = Json::parse(read_system_file(note_path(board, rank)));
    return RankNote{json.at("phase"),  json.at("calls"), json.at("waiting"), json.at("serial"),
                    json.at("ending"), json.at("cause"), json.at("time")};
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

bool has_ending(const std::string& board) {
  // Opening the folder makes a network file system look again.
  const Descriptor folder(open(board.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  return access(ending_path(board).c_str(), F_OK) == 0;
}

Blame assign_blame(const Scene& scene) {
  const Inquiry inquiry(scene);
  if (std::optional<Blame> blame = inquiry.vanished()) return *blame;
  if (std::optional<Blame> blame = inquiry.first_to_end()) return *blame;
  if (scene.timeout) return inquiry.hang(*scene.timeout);
  return {.reason = "crash: the launcher ended the ranks"};
}

}  // namespace accelbench
