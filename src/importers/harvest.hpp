#pragma once

#include "importers/log.hpp"
#include "results/run.hpp"

namespace accelbench::importers {

using results::Figure;
using results::Member;

constexpr const char* kCommaHint = " (the tool prints decimals with a point, and here is a comma)";

/// A record, before it has a launch number.
struct Draft {
  std::string tool;
  int64_t line = 0;
  std::string benchmark;
  Fields params;
  /// An empty host or model is one that the file does not name.
  Member self;
  std::vector<Member> ranks;
  std::vector<results::Link> links;
  Status status = Status::unverified;
  std::string reason;
  Fields implementation;
  /// How the tool counts bytes or FLOPs.
  Fields work;
  /// Values that are not speeds.
  Fields outputs;
  std::vector<double> losses;
  std::vector<double> steps;
  Fields libraries;
  /// Runs the tool again for this case.
  std::string command;

  void fail(std::string why) {
    status = Status::failed;
    reason = std::move(why);
  }
};

/// What was got from one file.
struct Harvest {
  std::vector<Draft> drafts;
  std::vector<std::string> notes;
  bool torn = false;

  void note(const Log& log, int64_t line, const std::string& text);
  /// A line that should have held figures and cannot be read: torn if it is the unfinished last,
  /// and otherwise a UsageError.
  void unreadable(const Log& log, const Line& line, const std::string& problem);
};

inline Figure rate(std::string name, double value, std::string unit = "GB/s") {
  return results::in_standard_unit({std::move(name), value, std::move(unit), Better::higher});
}

inline Figure cost(std::string name, double value, std::string unit) {
  return results::in_standard_unit({std::move(name), value, std::move(unit), Better::lower});
}

/// Tries every reader. Throws UsageError, with the file and line, unless one finds a result.
Harvest harvest_of(const Log& log, const std::string& collective);

// Each adds what it recognises, since one job's log may hold several tools' output. `collective`
// names what nccl-tests ran, where the user knows.
void harvest_nccl_tests(const Log& log, const std::string& collective, Harvest& harvest);
void harvest_nvbandwidth_text(const Log& log, Harvest& harvest);
void harvest_deepep(const Log& log, Harvest& harvest);
void harvest_mori(const Log& log, Harvest& harvest);
void harvest_torchtitan_log(const Log& log, Harvest& harvest);
void harvest_torchtitan_submission(const Log& log, Harvest& harvest);
void harvest_nvbandwidth_json(const Log& log, Harvest& harvest);
void harvest_superbench(const Log& log, Harvest& harvest);

/// nccl-tests' name for a collective, however it is spelt, as ours. Empty if it is none.
std::string collective_named(std::string_view word);
/// "float" as "fp32", "bfloat16" as "bf16", and so on.
std::string dtype_named(std::string_view word);
/// The first line that is Python's report of an exception, or null.
const Line* python_failure(const Log& log);

}  // namespace accelbench::importers
