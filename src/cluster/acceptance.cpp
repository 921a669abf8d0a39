#include "cluster/acceptance.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "analysis/wording.hpp"
#include "cluster/pair_stage.hpp"

namespace accelbench::cluster {
namespace {

using analysis::Finding;
using analysis::Severity;

constexpr int kTriesOfTheCluster = 3;

/// Ranks that share a processor slow each other, so their speed condemns no node.
analysis::Diagnosis judge(const std::vector<Trial>& round, const Ledger& ledger) {
  std::vector<const results::Run*> runs;
  std::set<std::string> emulated;
  for (const Trial& trial : round) {
    if (ledger.is_bad(trial.nodes.front()) || trial.run.results.empty()) continue;
    runs.push_back(&trial.run);
    for (const results::Result& result : trial.run.results) {
      if (result.emulated) emulated.insert(result.work->key);
    }
  }
  analysis::Diagnosis diagnosis = analysis::diagnose(runs, ledger.expectations());
  for (Finding& finding : diagnosis.findings) {
    if (finding.figure && emulated.contains(finding.work.key)) finding.severity = Severity::watch;
  }
  return diagnosis;
}

/// A launcher may fail once by chance, so a trial that stopped short gets a second try.
std::vector<Trial> run_on_each(Ledger& ledger, Stage stage, int ranks) {
  std::vector<Trial> round;
  for (const std::string& node : ledger.in_play()) round.push_back({stage, {node}, ranks});
  ledger.run(round);
  std::vector<Trial> again;
  for (const Trial& trial : round) {
    if (!trial.trouble.empty()) again.push_back({stage, trial.nodes, ranks});
  }
  ledger.run(again);
  for (Trial& trial : again)
    *std::ranges::find(round, trial.nodes, &Trial::nodes) = std::move(trial);
  return round;
}

/// How many devices a node used, and their back end.
std::pair<size_t, std::string> equipment_of(const Trial& trial) {
  std::set<int> devices;
  for (const results::Result& result : trial.run.results) {
    devices.insert(result.self.device);
    for (const results::Member& member : result.ranks) devices.insert(member.device);
  }
  return {devices.size(), trial.run.results.front().backend};
}

/// A card that has fallen off the bus leaves no bad record. Returns how many most nodes have.
int compare_equipment(const std::vector<Trial>& round, Ledger& ledger) {
  std::map<std::pair<size_t, std::string>, int> nodes_with;
  for (const Trial& trial : round) {
    if (trial.trouble.empty()) ++nodes_with[equipment_of(trial)];
  }
  if (nodes_with.empty()) return 1;
  const auto usual = std::ranges::max_element(nodes_with, {}, [](const auto& entry) {
                       return std::pair(entry.second, entry.first);
                     })->first;
  for (const Trial& trial : round) {
    if (!trial.trouble.empty()) continue;
    const auto [count, backend] = equipment_of(trial);
    if (count >= usual.first && backend == usual.second) continue;
    ledger.add(finding_about(
        trial.nodes.front(), trial, "missing_device",
        fmt::format("it has {} on the {} back end, where most nodes have {} on {}",
                    analysis::counted(count, "device"), backend, usual.first, usual.second)));
  }
  return static_cast<int>(usual.first);
}

std::vector<Trial> test_each(Ledger& ledger, Stage stage, int ranks) {
  std::vector<Trial> round = run_on_each(ledger, stage, ranks);
  // What stops every node at once is the job's fault, not theirs.
  if (std::ranges::all_of(round, [](const Trial& trial) { return trial.run.results.empty(); })) {
    if (stage == Stage::node) throw UsageError("no node ran anything: " + round.front().trouble);
    ledger.add_gap(fmt::format("the {} stage did not run ({})", name_of(stage), round[0].trouble),
                   ledger.in_play());
    return round;
  }
  for (const Trial& trial : round) {
    if (!trial.trouble.empty())
      ledger.add(finding_about(trial.nodes.front(), trial, "unresponsive", trial.trouble));
  }
  ledger.add(judge(round, ledger));
  return round;
}

/// Returns whether to try again, without the nodes that this try has taken out.
bool test_cluster(Ledger& ledger, int ranks, bool is_last_try) {
  const Words nodes = ledger.in_play();
  std::vector<Trial> round{{Stage::cluster, nodes, ranks}};
  const Trial& trial = round.front();
  ledger.run(round);
  ledger.call_roll(round);
  if (ledger.nodes().size() == 1 && ranks == 1) {
    ledger.add_note("No link was tested: the cluster is one device.");
    for (results::Result& result : round.front().run.results)
      result.optional |= result.work->benchmark.starts_with("collective.");
  }
  const bool was_cut_short = !trial.trouble.empty() || trial.broken() != nullptr;

  if (ledger.in_play().size() == nodes.size()) {
    analysis::Diagnosis diagnosis = judge(round, ledger);
    for (Finding& finding : diagnosis.findings) {
      // A collective spreads wrong data to every rank, so holding it proves nothing.
      const bool names_no_rank = finding.symptom.starts_with("error") &&
                                 finding.symptom.find("rank ") == std::string::npos;
      if (nodes.size() > 1 && (finding.symptom.starts_with("failed") || names_no_rank))
        finding.undecided = true;
    }
    if (was_cut_short) {
      diagnosis.gaps.clear();
      diagnosis.undecided_hosts.clear();
    }
    ledger.add(diagnosis);
  }
  const Words left = ledger.in_play();
  if (!was_cut_short || left.empty()) return false;
  if (left.size() < nodes.size() && !is_last_try) return true;
  ledger.add_gap(fmt::format("the cluster stage did not pass ({})",
                             trial.broken() != nullptr ? trial.broken()->reason : trial.trouble),
                 left);
  return false;
}

}  // namespace

analysis::Diagnosis accept(Ledger ledger, const std::vector<Stage>& stages,
                           std::optional<int> ranks_per_node) {
  int ranks = 1;
  for (const Stage stage : stages) {
    if (ledger.in_play().empty()) break;
    if (stage == Stage::node) {
      const int usual_devices = compare_equipment(test_each(ledger, stage, 1), ledger);
      ranks = ranks_per_node.value_or(usual_devices);
    } else if (stage == Stage::links && ranks == 1) {
      ledger.add_note("The links stage was left out: each node has one rank.");
    } else if (stage == Stage::pairs && ledger.nodes().size() == 1) {
      ledger.add_note("The pairs stage was left out: there is one node.");
    } else if (stage == Stage::pairs) {
      test_pairs(ledger, ranks);
    } else if (stage == Stage::cluster) {
      int tries = 1;
      while (test_cluster(ledger, ranks, tries == kTriesOfTheCluster)) ++tries;
    } else {
      test_each(ledger, stage, stage == Stage::links ? ranks : 1);
    }
  }
  return ledger.close();
}

}  // namespace accelbench::cluster
