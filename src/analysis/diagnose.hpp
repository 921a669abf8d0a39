#pragma once

#include "analysis/shortfalls.hpp"
#include "core/error.hpp"

namespace accelbench::analysis {

std::string_view name_of(Severity severity);

/// The gravest thing wrong with one device, link or host in one benchmark.
struct Finding {
  /// The name of the run that shows it.
  std::string run;
  std::string host;
  /// Absent where the fault is a group's or a whole host's.
  std::optional<int> device;
  /// A link's far end.
  std::optional<std::pair<std::string, int>> peer;
  Case work;
  Severity severity = Severity::watch;
  /// The likeliest cause as a word for machines, or "unknown".
  std::string kind;
  /// What was seen; empty where the cause is all there is.
  std::string symptom;
  std::string cause;
  std::string reproduce;
  /// Set where a figure fell short.
  std::optional<Figure> figure;
  double reference = 0;
  /// As in Shortfall.
  double gap = 0;
  /// Whether it leaves its host neither cleared nor condemned.
  bool undecided = false;

  std::string place() const;
  /// The cause and the symptom in one sentence.
  std::string explanation() const;
};

struct Diagnosis {
  /// The gravest first.
  std::vector<Finding> findings;
  std::vector<std::string> good_hosts;
  std::vector<std::string> bad_hosts;
  std::vector<std::string> undecided_hosts;
  /// What should have been measured and was not.
  std::vector<std::string> gaps;
  std::vector<std::string> notes;
  Coverage coverage;
  size_t devices = 0;

  /// "fail", "incomplete", "watch", "unrated" or "pass", in that order of precedence.
  std::string_view verdict() const;
  ExitCode exit_code() const;
};

/// What a site's profile changed, then each of its names that these runs should have had and lack.
std::vector<std::string> notes_on(const SiteProfile& site, const Coverage& coverage);

Diagnosis diagnose(const std::vector<const Run*>& runs, const Expectations& expectations);

}  // namespace accelbench::analysis
