#pragma once

#include "analysis/diagnose.hpp"
#include "cluster/trial.hpp"

namespace accelbench::cluster {

/// What is known of each node so far. Findings are filed under the scheduler's names for them.
class Ledger {
 public:
  Ledger(Words nodes, RunRound run_round, const analysis::Expectations& expectations);

  const Words& nodes() const { return nodes_; }
  /// Those that have not been found bad, in their first order.
  Words in_play() const;
  bool is_bad(const std::string& node) const { return bad_.contains(node); }
  const analysis::Expectations& expectations() const { return expectations_; }
  /// The node that calls itself this in its records.
  std::string node_of(const std::string& host) const;

  void run(std::vector<Trial>& round);
  /// Asks each node of the trials that hung, crashed or vanished whether it still answers, and
  /// condemns those that do not.
  void call_roll(const std::vector<Trial>& round);

  /// A finding that fails condemns its node, unless it is `undecided`.
  void add(analysis::Finding finding);
  /// Its findings, gaps and coverage.
  void add(const analysis::Diagnosis& diagnosis);
  void add_gap(const std::string& what, const Words& nodes);
  /// The node stays in play for what its finished trials say, but cannot end up good.
  void add_loss(const std::string& node, const std::string& how) { lost_[node] = how; }
  void add_note(std::string note) { diagnosis_.notes.push_back(std::move(note)); }

  analysis::Diagnosis close();

 private:
  Words nodes_;
  RunRound run_round_;
  const analysis::Expectations& expectations_;
  std::map<std::string, std::string> node_of_host_;
  std::map<std::string, std::string> lost_;
  std::set<std::string> bad_;
  std::set<std::string> undecided_;
  analysis::Diagnosis diagnosis_;
};

/// A failing finding about a whole node.
analysis::Finding finding_about(const std::string& node, const Trial& trial, std::string kind,
                                std::string symptom);

}  // namespace accelbench::cluster
