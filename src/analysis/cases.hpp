#pragma once

#include <set>

#include "results/run.hpp"

namespace accelbench::analysis {

using results::Case;
using results::Figure;
using results::Member;
using results::Result;
using results::Run;

/// Every record of one case, on whichever device and in whichever launch.
struct CaseResults {
  Case work;
  std::vector<const Result*> results;
  /// The run that each of `results` is from.
  std::vector<const Run*> runs;

  /// The first that failed or crashed, or null.
  const Result* broken() const;
  /// The first figure of each name, in order.
  std::vector<const Figure*> metrics() const;
};

/// In order of first appearance.
std::vector<CaseResults> cases_of(const std::vector<const Run*>& runs);

/// Leaves these parameters out of each case. Throws UsageError if two cases become one.
std::vector<CaseResults> ignoring(std::vector<CaseResults> cases,
                                  const std::set<std::string>& parameters);

/// For each base case, the candidate with the same benchmark and the same value of each parameter
/// that both have, or null. Throws UsageError where that is ambiguous.
std::vector<const CaseResults*> match_cases(const std::vector<CaseResults>& base,
                                            const std::vector<CaseResults>& candidate);

}  // namespace accelbench::analysis
