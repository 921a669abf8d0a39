#pragma once

#include "importers/stop.hpp"
#include "results/record.hpp"
#include "results/run.hpp"

namespace accelbench::importers {

using results::Figure;
using results::Member;

/// The host or model that neither the file nor the user names.
constexpr const char* kUnknown = "unknown";

/// A record, before it has a launch number.
struct Draft {
  std::string tool;
  int64_t line = 0;
  /// When it ended, in seconds since 1970, or 0.
  int64_t time = 0;
  std::string benchmark;
  Fields params;
  /// An empty host or model is one that the file does not name, and the user may.
  Member self;
  std::vector<Member> ranks;
  std::vector<results::Link> links;
  /// Other hosts may have taken part that the file does not name, so a failure is not this host's.
  bool has_unnamed_peers = false;
  Status status = Status::unverified;
  bool inconclusive = false;
  std::string reason;
  Failure failure;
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

  // The first failure stands, and none is undone by being left open.
  void fail(FailureKind kind, const std::string& why);
  /// It decides nothing about its hosts.
  void leave_open(const std::string& why);
  /// For a test that did not reach `goal`: one of the two, as the cause has it.
  void end_early(const std::optional<Stop>& cause, const std::string& goal);
  /// The tool chose not to run it.
  void waive(const std::string& why);
};

inline Figure rate(std::string name, double value, std::string unit = "GB/s") {
  return results::in_standard_unit({std::move(name), value, std::move(unit), Better::higher});
}

inline Figure cost(std::string name, double value, std::string unit) {
  return results::in_standard_unit({std::move(name), value, std::move(unit), Better::lower});
}

/// "float" as "fp32", "bfloat16" as "bf16", and so on.
std::string dtype_named(std::string_view word);

/// From a PCI address as the tools print it: "0000:1a:00" or "00000000:1a:00". Null for any other.
std::shared_ptr<const results::Card> card_at(const std::string& address);

/// Throws UsageError if it is past the limit of one host's devices.
int device_index(int64_t index);

/// As launch 0. `path` is the file that it came from.
Record record_of(const Draft& draft, const std::string& path);

}  // namespace accelbench::importers
