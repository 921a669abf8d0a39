#include "analysis/diagnose.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "analysis/findings.hpp"
#include "analysis/wording.hpp"
#include "core/letter_case.hpp"
#include "core/text.hpp"

namespace accelbench::analysis {
namespace {

/// Which hosts measured what.
struct Attendance {
  std::set<std::string> hosts;
  std::set<std::string> incomplete;
  std::set<std::tuple<std::string_view, int, std::string_view>> devices;
  std::vector<std::string> gaps;

  explicit Attendance(const std::vector<const Run*>& runs) {
    std::vector<std::pair<std::string, std::set<std::string_view>>> hosts_of_case;
    std::set<std::string_view> measured;
    for (const CaseResults& cases : cases_of(runs)) {
      std::set<std::string_view> present;
      std::set<std::string> unable;
      std::string why;
      for (const Result* result : cases.results) {
        const auto attend = [&](const Member& member) {
          present.insert(member.host);
          devices.emplace(member.host, member.device, member.model);
          if (result->status != Status::unsupported && !result->inconclusive)
            measured.insert(member.host);
        };
        attend(result->self);
        std::ranges::for_each(result->ranks, attend);
        if (result->optional || (result->status != Status::unsupported && !result->inconclusive))
          continue;
        unable.insert(result->self.host);
        why = fmt::format(" was {} ({})", result->inconclusive ? "inconclusive" : "unsupported",
                          result->reason);
      }
      add_gap(cases.work.title() + why, unable);
      for (const std::string_view host : present) hosts.emplace(host);
      hosts_of_case.emplace_back(cases.work.title(), std::move(present));
    }
    for (const Run* run : runs) add_plan(*run);
    // What most of a fleet ran, the rest should have run too.
    for (const auto& [title, present] : hosts_of_case) {
      if (2 * present.size() > hosts.size())
        add_gap(title + " has no record", others_than(present));
    }
    add_gap("nothing was measured", others_than(measured));
  }

 private:
  std::set<std::string> others_than(const std::set<std::string_view>& present) const {
    std::set<std::string> absent;
    for (const std::string& host : hosts) {
      if (!present.contains(host)) absent.insert(host);
    }
    return absent;
  }

  void add_plan(const Run& run) {
    std::set<std::string_view> recorded;
    std::set<std::string> own_hosts;
    for (const Result& result : run.results) recorded.insert(result.work->key);
    for (const auto& host : run.hosts) own_hosts.insert(host.first);
    if (!run.planned.empty()) hosts.insert(own_hosts.begin(), own_hosts.end());
    if (run.is_torn) {
      std::set<std::string> all = own_hosts;
      for (const Result& result : run.results)
        std::ranges::copy(hosts_of(result), std::inserter(all, all.end()));
      add_gap("the last record of " + run.name + " is torn, and may have been a failure", all);
    }
    for (const Case& work : run.planned) {
      if (!recorded.contains(work.key))
        add_gap(work.title() + " was planned and not run", own_hosts);
    }
  }

  void add_gap(const std::string& what, const std::set<std::string>& where) {
    if (where.empty()) return;
    gaps.push_back(what + " on " + list_some({where.begin(), where.end()}, 4));
    incomplete.insert(where.begin(), where.end());
  }
};

void add_notes(const std::vector<const Run*>& runs, std::vector<std::string>& notes) {
  size_t unverified = 0;
  size_t emulated = 0;
  std::map<std::string, double> fastest_all_reduce;
  for (const Run* run : runs) {
    notes.insert(notes.end(), run->warnings.begin(), run->warnings.end());
    for (const Result& result : run->results) {
      unverified += result.status == Status::unverified && !result.inconclusive ? 1 : 0;
      emulated += result.emulated ? 1 : 0;
      const Figure* bus = results::find_figure(result.self.figures, "bus_bandwidth");
      if (bus == nullptr || result.emulated || result.work->benchmark != "collective.all_reduce")
        continue;
      double& fastest = fastest_all_reduce[result.self.model];
      fastest = std::max(fastest, bus->value);
    }
  }
  if (unverified > 0)
    notes.push_back(counted(unverified, "unverified record") +
                    ": accelbench did not check the output behind these figures.");
  if (emulated > 0)
    notes.push_back(counted(emulated, "emulated record") +
                    ": the ranks shared a device, so these figures say nothing of real links.");
  for (const auto& [model, fastest] : fastest_all_reduce) {
    const double link = results::peaks_of(model)["peer_link"];
    if (link > 0 && fastest > link)
      notes.push_back(fmt::format(
          "All-reduce bus bandwidth of {} exceeds the {} link of {}. That is sound with in-switch "
          "reduction: the figure is the algorithm's bandwidth x 2(n-1)/n, as a ring would need.",
          format_value(fastest, "GB/s"), format_value(link, "GB/s"), model));
  }
}

}  // namespace

std::string_view name_of(Severity severity) {
  return severity == Severity::fail ? "fail" : "watch";
}

std::string Finding::place() const {
  if (!device) return host;
  const std::string own = fmt::format("{} device {}", host, *device);
  if (!peer) return own;
  return fmt::format("{} to {}device {}", own, peer->first == host ? "" : peer->first + " ",
                     peer->second);
}

std::string Finding::explanation() const {
  if (cause.empty()) return symptom + (figure ? "; the records show no cause" : "");
  return symptom.empty() ? cause : cause + ": " + symptom;
}

std::string_view Diagnosis::verdict() const {
  if (!findings.empty() && findings.front().severity == Severity::fail) return "fail";
  if (!undecided_hosts.empty()) return "incomplete";
  if (!findings.empty()) return "watch";
  return coverage.rated == 0 ? "unrated" : "pass";
}

ExitCode Diagnosis::exit_code() const {
  if (verdict() == "fail") return ExitCode::failed;
  return verdict() == "incomplete" ? ExitCode::incomplete : ExitCode::passed;
}

std::vector<std::string> notes_on(const SiteProfile& site, const Coverage& coverage) {
  std::vector<std::string> notes = site.overrides;
  // A profile may cover models and benchmarks that these runs lack, so those alone are no mistake.
  if (!site.models.empty() && !coverage.models.empty() &&
      std::ranges::find_first_of(site.models, coverage.models, same_letters) == site.models.end()) {
    notes.push_back(fmt::format("{} applies to no device here: it names '{}', and they are '{}'.",
                                site.path, list_some(site.models, 4),
                                list_some({coverage.models.begin(), coverage.models.end()}, 4)));
  }
  for (const Expectation& figure : site.figures) {
    const auto judged = coverage.metrics.find(lower_case(figure.benchmark));
    if (judged == coverage.metrics.end() || judged->second.contains(lower_case(figure.metric)))
      continue;
    notes.push_back(fmt::format("{}: this figure judged nothing: {}", figure.place,
                                unknown_word("speed metric", figure.metric,
                                             {judged->second.begin(), judged->second.end()})));
  }
  return notes;
}

Diagnosis diagnose(const std::vector<const Run*>& runs, const Expectations& expectations) {
  Diagnosis diagnosis;
  diagnosis.findings = findings_in(runs, expectations, diagnosis.coverage);
  diagnosis.notes = notes_on(expectations.site(), diagnosis.coverage);
  Attendance attendance(runs);
  std::set<std::string> bad;
  for (const Finding& finding : diagnosis.findings) {
    if (finding.undecided) {
      attendance.incomplete.insert(finding.host);
    } else if (finding.severity == Severity::fail) {
      bad.insert(finding.host);
    }
  }
  for (const std::string& host : attendance.hosts) {
    (bad.contains(host)                     ? diagnosis.bad_hosts
     : attendance.incomplete.contains(host) ? diagnosis.undecided_hosts
                                            : diagnosis.good_hosts)
        .push_back(host);
  }
  diagnosis.gaps = std::move(attendance.gaps);
  diagnosis.devices = attendance.devices.size();
  add_notes(runs, diagnosis.notes);
  return diagnosis;
}

}  // namespace accelbench::analysis
