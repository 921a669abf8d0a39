#include "analysis/findings.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "analysis/evidence.hpp"
#include "analysis/reproduction.hpp"
#include "analysis/wording.hpp"
#include "core/text.hpp"

namespace accelbench::analysis {
namespace {

using Subject = Shortfall::Subject;

constexpr double kWorseThanAnyGap = std::numeric_limits<double>::max();

/// The rank that a failure's reason names, or else the record's own device.
const Member& culprit_of(const Result& result) {
  const size_t mark = result.reason.find("rank ");
  if (mark == std::string::npos) return result.self;
  const char* digits = result.reason.c_str() + mark + 5;
  char* end = nullptr;
  const long rank = std::strtol(digits, &end, 10);
  return end != digits && rank >= 0 && rank < std::ssize(result.ranks) ? result.ranks[rank]
                                                                       : result.self;
}

bool is_host_wide(const std::string& kind) { return kind == "driver" || kind == "sockets"; }

class Findings {
 public:
  Findings(const std::vector<const Run*>& runs, const Expectations& expectations)
      : evidence_(runs, expectations) {}

  void add_failure(const Run& run, const Result& result) {
    const Sighting at{&run, &result, &culprit_of(result)};
    Finding finding = finding_at(at, Severity::fail, hard_clues(at));
    finding.gap = kWorseThanAnyGap;
    finding.symptom = fmt::format("{}: {}", name_of(result.status), result.reason);
    if (finding.cause.empty()) finding.kind = name_of(result.status);
    keep(std::move(finding), at);
  }

  void add_shortfall(const Shortfall& slow) {
    Finding finding = finding_of(slow, evidence_.clues(slow.at));
    finding.device = slow.device;
    if (slow.subject == Subject::link) finding.peer = {slow.peer_host, slow.peer_device};
    const Result& result = *slow.at.result;
    if (slow.subject == Subject::device && slow.at.member != &result.self &&
        result.work->params.find("ranks") != nullptr)
      finding.symptom = fmt::format("rank {}: {}", slow.at.member - result.ranks.data(), slow.text);
    const std::string nic = results::text_in(*slow.at.member->implementation, "nic");
    if (!nic.empty()) finding.symptom += ", through the NIC " + nic;
    keep(std::move(finding), slow.at);
  }

  /// A slow group is explained by a member that is already blamed, and then accuses no other.
  void add_group(const Shortfall& slow) {
    const Result& result = *slow.at.result;
    const auto is_blamed = [&](const Member& member) {
      return blamed_.contains({member.host, member.device});
    };
    if (is_blamed(result.self) || std::ranges::any_of(result.ranks, is_blamed) ||
        (!result.links.empty() && hosts_with_bad_links_.contains(result.self.host)))
      return;
    const std::vector<std::string> hosts = hosts_of(result);
    const bool isolated = slow.suspects.size() == 1;
    for (const std::string& host : slow.suspects.empty() ? hosts : slow.suspects) {
      const auto rank = std::ranges::find(result.ranks, host, &Member::host);
      const Sighting at{slow.at.run, &result, rank == result.ranks.end() ? &result.self : &*rank};
      Finding finding = finding_of(slow, evidence_.clues(at));
      finding.host = host;
      finding.device = std::nullopt;
      if (hosts.size() > 1) finding.symptom += ", in the group of " + list_some(hosts, 4);
      if (!isolated) {
        finding.symptom += "; retest each host with healthy partners";
        finding.undecided = true;
        if (!slow.below_expectation) finding.severity = Severity::watch;
      }
      keep(std::move(finding), at);
    }
  }

  /// Signs that matter by themselves, unless a finding already gives them as its cause.
  void add_signs(const Sighting& at) {
    for (const Clue& clue : evidence_.clues(at)) {
      if (!clue.alone) continue;
      const auto [known, is_new] =
          explained_.try_emplace(sign_at(*at.member, clue.kind), *clue.alone);
      if (!is_new && known->second >= *clue.alone) continue;
      known->second = *clue.alone;
      Finding finding = finding_at(at, *clue.alone, {clue});
      if (is_host_wide(clue.kind)) finding.device = std::nullopt;
      finding.reproduce = reproduction(at);
      signs_[known->first] = std::move(finding);
    }
  }

  /// Notes the causes of the findings so far. Call it before `add_signs`.
  void close_figures() {
    for (auto& entry : kept_) {
      auto& [finding, at] = entry.second;
      finding.reproduce = reproduction(at);
      for (const Clue& clue : evidence_.clues(at)) {
        Severity& known = explained_[sign_at(*at.member, clue.kind)];
        known = std::max(known, finding.severity);
      }
    }
  }

  std::vector<Finding> take() {
    std::vector<Finding> all;
    all.reserve(kept_.size() + signs_.size());
    for (auto& entry : kept_) all.push_back(std::move(entry.second.first));
    for (auto& entry : signs_) all.push_back(std::move(entry.second));
    std::ranges::stable_sort(all, std::greater{}, [](const Finding& each) {
      return std::pair(each.severity, each.gap);
    });
    return all;
  }

 private:
  using Sign = std::tuple<std::string, int, std::string>;  // host, device, kind

  static Sign sign_at(const Member& member, const std::string& kind) {
    return {member.host, is_host_wide(kind) ? -1 : member.device, kind};
  }

  /// A wrong answer is not explained by what merely slows a device.
  std::vector<Clue> hard_clues(const Sighting& at) const {
    std::vector<Clue> clues = evidence_.clues(at);
    std::erase_if(clues, [](const Clue& clue) {
      return clue.kind != "injected" && clue.kind != "ecc" && clue.kind != "driver";
    });
    return clues;
  }

  static Finding finding_at(const Sighting& at, Severity severity, const std::vector<Clue>& clues) {
    std::vector<std::string> causes(clues.size());
    std::ranges::transform(clues, causes.begin(), &Clue::text);
    const std::string kind = clues.empty() ? "unknown" : clues.front().kind;
    return {.run = at.run->name,
            .host = at.member->host,
            .device = at.member->device,
            .work = *at.result->work,
            .severity = severity,
            .kind = kind,
            .cause = join(causes, "; "),
            .undecided = kind == "sockets"};
  }

  static Finding finding_of(const Shortfall& slow, const std::vector<Clue>& clues) {
    Finding finding = finding_at(slow.at, slow.severity, clues);
    finding.symptom = slow.text;
    finding.figure = *slow.figure;
    finding.figure->value = slow.value;
    finding.reference = slow.reference;
    finding.gap = slow.gap;
    return finding;
  }

  void keep(Finding finding, const Sighting& at) {
    if (finding.severity == Severity::fail && finding.device) {
      blamed_.emplace(finding.host, *finding.device);
      if (!at.result->links.empty()) hosts_with_bad_links_.insert(finding.host);
    }
    // A time and the rate made from it tie, and the rate reads better.
    const auto weight = [](const Finding& each) {
      return std::pair(each.severity,
                       each.gap + (each.figure && each.figure->is_rate() ? 1e-3 : 0));
    };
    const std::string key =
        finding.place() + "\n" + finding.work.benchmark + "\n" + at.member->model;
    const auto known = kept_.find(key);
    if (known == kept_.end() || weight(finding) > weight(known->second.first))
      kept_[key] = {std::move(finding), at};
  }

  Evidence evidence_;
  std::map<std::string, std::pair<Finding, Sighting>> kept_;
  std::map<Sign, Finding> signs_;
  std::map<Sign, Severity> explained_;
  std::set<std::pair<std::string, int>> blamed_;
  std::set<std::string> hosts_with_bad_links_;
};

}  // namespace

std::vector<Finding> findings_in(const std::vector<const Run*>& runs,
                                 const Expectations& expectations, Coverage& coverage) {
  Findings findings(runs, expectations);
  for (const Run* run : runs) {
    for (const Result& result : run->results) {
      if (result.is_broken()) findings.add_failure(*run, result);
    }
  }
  const std::vector<Shortfall> shortfalls = find_shortfalls(runs, expectations, coverage);
  for (const Shortfall& slow : shortfalls) {
    if (slow.subject != Subject::group) findings.add_shortfall(slow);
  }
  for (const Shortfall& slow : shortfalls) {
    if (slow.subject == Subject::group) findings.add_group(slow);
  }
  findings.close_figures();
  for (const Run* run : runs) {
    for (const Result& result : run->results) {
      findings.add_signs({run, &result, &result.self});
      for (const Member& rank : result.ranks) findings.add_signs({run, &result, &rank});
    }
  }
  return findings.take();
}

}  // namespace accelbench::analysis
