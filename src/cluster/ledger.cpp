#include "cluster/ledger.hpp"

#include <algorithm>

#include "analysis/wording.hpp"

namespace accelbench::cluster {

using analysis::Finding;
using analysis::Severity;

Ledger::Ledger(Words nodes, RunRound run_round, const analysis::Expectations& expectations)
    : nodes_(std::move(nodes)),
      run_round_(std::move(run_round)),
      expectations_(expectations),
      diagnosis_{.notes = expectations.site().overrides} {}

Words Ledger::in_play() const {
  Words left = nodes_;
  std::erase_if(left, [this](const std::string& node) { return is_bad(node); });
  return left;
}

std::string Ledger::node_of(const std::string& host) const {
  const auto known = node_of_host_.find(host);
  return known == node_of_host_.end() ? host : known->second;
}

void Ledger::run(std::vector<Trial>& round) {
  if (!round.empty()) run_round_(round);
  for (const Trial& trial : round) {
    if (trial.nodes.size() == 1 && !trial.run.results.empty())
      node_of_host_[trial.run.results.front().self.host] = trial.nodes.front();
  }
}

void Ledger::call_roll(const std::vector<Trial>& round) {
  std::vector<Trial> calls;
  for (const Trial& trial : round) {
    if (trial.trouble.empty() && (!trial.broken() || trial.broken()->status != Status::error))
      continue;
    for (const std::string& node : trial.nodes) calls.push_back({Stage::roll_call, {node}});
  }
  run(calls);
  for (const Trial& call : calls) {
    if (call.trouble.empty() && !call.broken()) continue;
    add(finding_about(call.nodes.front(), call, "unresponsive",
                      call.broken() ? call.broken()->reason : call.trouble));
  }
}

void Ledger::add(Finding finding) {
  finding.host = node_of(finding.host);
  if (finding.peer) finding.peer->first = node_of(finding.peer->first);
  if (finding.undecided) {
    undecided_.insert(finding.host);
  } else if (finding.severity == Severity::fail) {
    bad_.insert(finding.host);
  }
  diagnosis_.findings.push_back(std::move(finding));
}

void Ledger::add(const analysis::Diagnosis& diagnosis) {
  for (const Finding& finding : diagnosis.findings) add(finding);
  for (const std::string& host : diagnosis.undecided_hosts) undecided_.insert(node_of(host));
  append(diagnosis_.gaps, diagnosis.gaps);
  for (const std::string& note : diagnosis.notes) {
    if (std::ranges::count(diagnosis_.notes, note) == 0) add_note(note);
  }
  diagnosis_.devices = std::max(diagnosis_.devices, diagnosis.devices);
  analysis::Coverage& coverage = diagnosis_.coverage;
  coverage.figures += diagnosis.coverage.figures;
  coverage.rated += diagnosis.coverage.rated;
  coverage.unrated.insert(diagnosis.coverage.unrated.begin(), diagnosis.coverage.unrated.end());
  coverage.typical.insert(coverage.typical.end(), diagnosis.coverage.typical.begin(),
                          diagnosis.coverage.typical.end());
}

void Ledger::add_gap(const std::string& what, const Words& nodes) {
  diagnosis_.gaps.push_back(what + " on " + analysis::list_some(nodes, 4));
  undecided_.insert(nodes.begin(), nodes.end());
}

analysis::Diagnosis Ledger::close() {
  for (const auto& [node, how] : lost_) {
    if (!is_bad(node)) add(finding_about(node, {Stage::roll_call, {node}}, "unresponsive", how));
  }
  analysis::Diagnosis whole = diagnosis_;
  std::ranges::stable_sort(whole.findings, std::greater{}, &Finding::severity);
  for (const std::string& node : nodes_) {
    (is_bad(node)                ? whole.bad_hosts
     : undecided_.contains(node) ? whole.undecided_hosts
                                 : whole.good_hosts)
        .push_back(node);
  }
  return whole;
}

Finding finding_about(const std::string& node, const Trial& trial, std::string kind,
                      std::string symptom) {
  return {.run = trial.name(),
          .host = node,
          .work = results::Case::of("accept", {{"stage", std::string(name_of(trial.stage))}},
                                    std::string("stage=") + name_of(trial.stage)),
          .severity = Severity::fail,
          .kind = std::move(kind),
          .symptom = std::move(symptom),
          .reproduce = bash_words({"ssh", node, "accelbench", "doctor"})};
}

}  // namespace accelbench::cluster
