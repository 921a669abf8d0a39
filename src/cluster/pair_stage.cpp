#include "cluster/pair_stage.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "analysis/evidence.hpp"
#include "analysis/reproduction.hpp"

namespace accelbench::cluster {
namespace {

using analysis::Finding;
using analysis::Severity;

constexpr size_t kPartnersOfASuspect = 2;

struct Pair {
  Trial trial;
  /// The gravest thing wrong with it, as judged against every pair so far.
  std::optional<Severity> fault;
  std::string symptom;
  analysis::Sighting at;

  bool fails() const { return fault == Severity::fail; }
  const std::string& partner_of(const std::string& node) const {
    return trial.nodes[trial.nodes.front() == node ? 1 : 0];
  }
};

struct History {
  /// With a node of which nothing was known. The odd one out has none.
  const Pair* first = nullptr;
  /// With healthy partners.
  std::vector<const Pair*> retests;

  bool is_healthy() const { return first != nullptr && !first->fault; }
  bool is_untested() const { return first == nullptr && retests.empty(); }
  bool needs_retest() const {
    const bool is_suspect =
        first != nullptr ? first->fault.has_value() : retests.empty() || retests.front()->fault;
    return is_suspect && retests.size() < kPartnersOfASuspect;
  }
};

class PairStage {
 public:
  PairStage(Ledger& ledger, int ranks_per_node) : ledger_(ledger), ranks_(ranks_per_node) {}

  void run() {
    // Each trial adds to a history or takes a dead node out, so this ends.
    while (run_round()) judge_pairs();
    std::vector<Finding> findings;
    const analysis::Evidence evidence(runs(), ledger_.expectations());
    for (const std::string& node : ledger_.in_play()) {
      if (history_[node].is_untested())
        ledger_.add_gap("the pairs stage found no healthy partner", {node});
      if (auto finding = verdict_on(node, evidence)) findings.push_back(std::move(*finding));
    }
    for (Finding& finding : findings) ledger_.add(std::move(finding));
    add_healthy_pairs();
  }

 private:
  /// Neighbours in the first list stay together, so that a resumed run finds its pairs again.
  std::vector<Trial> first_pairs() {
    std::vector<Trial> round;
    Words single;
    const Words& nodes = ledger_.nodes();
    for (size_t i = 0; i < nodes.size(); i += 2) {
      Words waiting;
      for (size_t j = i; j < std::min(i + 2, nodes.size()); ++j) {
        if (!ledger_.is_bad(nodes[j]) && history_[nodes[j]].is_untested())
          waiting.push_back(nodes[j]);
      }
      if (waiting.size() == 1) single.push_back(waiting.front());
      if (single.size() == 2) waiting = std::exchange(single, {});
      if (waiting.size() == 2) round.push_back({Stage::pairs, std::move(waiting), ranks_});
    }
    return round;
  }

  /// The suspect comes first in each.
  std::vector<Trial> retests() {
    const Words nodes = ledger_.in_play();
    Words idle;
    std::ranges::copy_if(nodes, std::back_inserter(idle),
                         [this](const std::string& node) { return history_[node].is_healthy(); });
    std::vector<Trial> round;
    for (const std::string& node : nodes) {
      const History& history = history_[node];
      if (!history.needs_retest()) continue;
      const auto partner = std::ranges::find_if(idle, [&](const std::string& other) {
        return history.retests.empty() || history.retests.front()->partner_of(node) != other;
      });
      if (partner == idle.end()) continue;
      round.push_back({Stage::pairs, {node, *partner}, ranks_});
      idle.erase(partner);
    }
    return round;
  }

  bool run_round() {
    std::vector<Trial> round = first_pairs();
    const bool is_retest = round.empty();
    if (is_retest) round = retests();
    ledger_.run(round);
    ledger_.call_roll(round);
    for (Trial& trial : round) {
      if (ledger_.is_bad(trial.nodes[0]) || ledger_.is_bad(trial.nodes[1])) continue;
      const Pair& pair = pairs_.emplace_back(Pair{std::move(trial)});
      if (is_retest) {
        history_[pair.trial.nodes.front()].retests.push_back(&pair);
      } else {
        for (const std::string& node : pair.trial.nodes) history_[node].first = &pair;
      }
    }
    return !round.empty();
  }

  std::vector<const results::Run*> runs() const {
    std::vector<const results::Run*> all(pairs_.size());
    std::ranges::transform(pairs_, all.begin(), [](const Pair& pair) { return &pair.trial.run; });
    return all;
  }

  void judge_pairs() {
    std::map<const results::Run*, Pair*> pair_of;
    for (Pair& pair : pairs_) {
      pair_of[&pair.trial.run] = &pair;
      const results::Result* broken = pair.trial.broken();
      pair.symptom = broken != nullptr ? broken->reason : pair.trial.trouble;
      pair.at = {&pair.trial.run, broken, broken != nullptr ? &broken->self : nullptr};
      pair.fault.reset();
      if (broken != nullptr || !pair.symptom.empty()) pair.fault = Severity::fail;
    }
    analysis::Coverage unused;
    for (const analysis::Shortfall& slow :
         find_shortfalls(runs(), ledger_.expectations(), unused)) {
      Pair& pair = *pair_of.at(slow.at.run);
      if (slow.at.result->emulated || pair.fault >= slow.severity) continue;
      pair.fault = slow.severity;
      pair.at = slow.at;
      pair.symptom = slow.text;
      if (slow.subject == analysis::Shortfall::Subject::group) continue;
      const std::string nic = results::text_in(*slow.at.member->implementation, "nic");
      pair.symptom += fmt::format(", at {} device {}{}", slow.at.member->host, slow.device,
                                  nic.empty() ? "" : " and the NIC " + nic);
    }
  }

  Finding finding_from(const Pair& pair, const std::string& node, const std::string& outcome,
                       const analysis::Evidence& evidence) const {
    Finding finding =
        finding_about(node, pair.trial, pair.at.result != nullptr ? "unknown" : "unresponsive",
                      fmt::format("with {}, {}; {}", pair.partner_of(node), pair.symptom, outcome));
    finding.severity = *pair.fault;
    if (pair.at.result == nullptr) return finding;
    finding.work = *pair.at.result->work;
    finding.reproduce = analysis::reproduction(pair.at);
    if (pair.at.result->is_broken()) finding.kind = accelbench::name_of(pair.at.result->status);
    analysis::Sighting own = pair.at;
    for (const results::Member& rank : pair.at.result->ranks) {
      if (ledger_.node_of(own.member->host) != node) own.member = &rank;
    }
    if (const auto clues = evidence.clues(own); !clues.empty() && !pair.at.result->is_broken()) {
      finding.kind = clues.front().kind;
      finding.cause = clues.front().text;
    }
    return finding;
  }

  size_t failed_retests(const std::string& node) {
    return std::ranges::count_if(history_[node].retests, &Pair::fails);
  }

  std::optional<Finding> verdict_on(const std::string& node, const analysis::Evidence& evidence) {
    const auto& [first, retests] = history_[node];
    const auto say = [&](const Pair& pair, const std::string& outcome, bool undecided) {
      Finding finding = finding_from(pair, node, outcome, evidence);
      finding.undecided = undecided || finding.kind == "sockets";
      return finding;
    };
    if (failed_retests(node) == kPartnersOfASuspect)
      return say(*retests[0], "it fails with " + retests[1]->partner_of(node) + " too", false);
    if (const auto failed = std::ranges::find_if(retests, &Pair::fails); failed != retests.end())
      return say(**failed, "no second partner confirms it", true);
    if (first == nullptr || !first->fault || failed_retests(first->partner_of(node)) > 0)
      return std::nullopt;
    if (retests.empty())
      return say(*first, "there is no healthy partner to retest it with", first->fails());
    // Wrong data is not excused by later right data.
    const results::Result* broken = first->trial.broken();
    Finding finding = say(*first, "neither fails with other partners, so look at the path between",
                          broken != nullptr && broken->status == Status::failed);
    if (!finding.undecided) finding.severity = Severity::watch;
    return finding;
  }

  /// They may still lack a case, or show a sign such as ECC errors.
  void add_healthy_pairs() {
    std::vector<const results::Run*> healthy;
    for (const Pair& pair : pairs_) {
      if (!pair.fault) healthy.push_back(&pair.trial.run);
    }
    analysis::Diagnosis signs = analysis::diagnose(healthy, ledger_.expectations());
    std::erase_if(signs.findings, [](const Finding& each) { return each.figure.has_value(); });
    if (signs.gaps.empty()) signs.undecided_hosts.clear();
    ledger_.add(signs);
  }

  Ledger& ledger_;
  int ranks_;
  std::deque<Pair> pairs_;
  std::map<std::string, History> history_;
};

}  // namespace

void test_pairs(Ledger& ledger, int ranks_per_node) { PairStage(ledger, ranks_per_node).run(); }

}  // namespace accelbench::cluster
