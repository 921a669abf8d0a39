#include <algorithm>

#include "analysis/diagnose/outliers.hpp"

namespace accelbench::analysis {
namespace {

constexpr double kChanceThatIsIgnored = 0.0005;
/// A node is drained only after a measurement and two retests.
constexpr int kFewestTrials = 3;
const double kBeyondAnyNoise = std::log(3.0);

/// Calls `visit` with each outlier's series and contender.
template <typename Visit>
void for_each_outlier(std::vector<Review>& reviews, Visit visit) {
  for (Review& review : reviews) {
    for (auto& [i, slow] : review.slow) visit(*review.series, review.series->contenders[i], slow);
  }
}

/// If a device is slow in three or more cases, and in over a quarter of all, each counts as a
/// repeat.
void count_other_cases(std::vector<Review>& reviews) {
  std::map<Place, std::set<int>> slow_cases;
  for_each_outlier(reviews, [&](const Series& series, const Contender& each, Outlier& slow) {
    if (series.subject == Subject::device && !slow.is_of_a_trial())
      slow_cases[each.place].insert(slow.reading.entry->work);
  });
  std::set<int> cases;
  for (const Review& review : reviews)
    cases.insert(review.series->contenders.front().readings.front().entry->work);
  for_each_outlier(reviews, [&](const Series& series, const Contender& each, Outlier& slow) {
    if (series.subject != Subject::device || slow.is_of_a_trial()) return;
    if (const size_t count = slow_cases[each.place].size(); count > 2 && 4 * count > cases.size())
      slow.repeats = std::max(slow.repeats, static_cast<int>(count));
  });
}

/// How often these runs' metrics are slow once and by chance.
class Noise {
 public:
  explicit Noise(std::vector<Review>& reviews) {
    for (const Review& review : reviews) {
      metrics_ += static_cast<double>(review.series->contenders.size());
      transients_ += static_cast<double>(review.transients.size());
    }
    std::map<std::pair<Place, Place>, double> gaps;
    for_each_outlier(reviews, [&](const Series&, const Contender& each, const Outlier& slow) {
      if (slow.repeats > 1 || slow.gap > kPlainGap) return;
      ++transients_;
      double& largest = gaps[{each.place, each.peer}];
      largest = std::max(largest, slow.gap);
    });
    for (const auto& entry : gaps) lone_gaps_.push_back(entry.second);
    std::ranges::sort(lone_gaps_, std::greater{});
  }

  /// How many slow measurements in a row it takes to rule out chance, given the number of metrics.
  int repeats_needed(const Outlier& slow) const {
    // A few metrics cannot show that transients are rare, and a retest is cheaper than a drained
    // node, so a trial uses Laplace's estimate.
    const bool is_wary = slow.is_of_a_trial() && !slow.is_below_expectation;
    const double chance = is_wary ? (transients_ + 1) / (metrics_ + 2) : transients_ / metrics_;
    int repeats = slow.is_of_a_trial() ? kFewestTrials : 2;
    while (repeats < kMostRepeats && metrics_ * std::pow(chance, repeats) > kChanceThatIsIgnored)
      ++repeats;
    return repeats;
  }

  /// Whether two or more other devices or links were slightly slow in just one measurement.
  bool has_heavy_tails(const Outlier& slow) const {
    return lone_gaps_.size() > (slow.repeats > 1 || slow.gap > kPlainGap ? 1U : 2U);
  }

  /// Whether one measurement is too slow to be a transient.
  bool cannot_explain(const Outlier& slow) const {
    if (has_heavy_tails(slow))
      return slow.gap > std::clamp(5 * lone_gaps_[1], kPlainGap, kBeyondAnyNoise);
    return slow.gap > kPlainGap || slow.is_below_expectation;
  }

 private:
  double metrics_ = 0;
  double transients_ = 0;
  /// The small gaps that were seen only once, one for each place, the largest first.
  std::vector<double> lone_gaps_;
};

bool has_a_cause(const Outlier& slow, const HealthChecks& health) {
  return std::ranges::any_of(health.evidence_at(slow.reading.at()), [](const Evidence& item) {
    return item.scope == Evidence::Scope::device && (item.alone || item.explains_failure);
  });
}

/// The host's processor copies pageable memory, so other work on the host can take a third of the
/// rate for seconds at a time.
bool is_pageable_copy(const Series& series) {
  const Case& work = *series.first().record->work;
  return work.traits.part == Part::host_link && work.params.is("memory", "pageable");
}

void decide(Outlier& slow, const Series& series, const Noise& noise, const HealthChecks& health) {
  const bool is_pageable = is_pageable_copy(series);
  slow.repeats_needed = std::max(noise.repeats_needed(slow), is_pageable ? kFewestTrials : 0);
  slow.is_confirmed = slow.repeats >= slow.repeats_needed;
  if (!slow.is_confirmed && !slow.is_of_a_trial() && slow.severity == Severity::fail) {
    // Ranks in step share their noise.
    const bool holds_others_up =
        series.in_step && slow.gap > kClearGap && !noise.has_heavy_tails(slow);
    const bool is_beyond_noise =
        noise.cannot_explain(slow) || holds_others_up || (slow.repeats > 1 && slow.gap > kPlainGap);
    slow.is_confirmed =
        slow.breaks_limit || (is_beyond_noise && !is_pageable) || has_a_cause(slow, health);
  }
  const bool is_awaiting_retest = slow.is_of_a_trial() && slow.severity == Severity::fail;
  const bool may_be_transient = !slow.is_confirmed && noise.has_heavy_tails(slow);
  slow.leaves_doubt =
      !slow.is_tolerated &&
      (is_awaiting_retest ||
       slow.gap > (may_be_transient && !slow.is_of_a_trial() ? kPlainGap : kClearGap));
}

}  // namespace

void confirm(std::vector<Review>& reviews, const HealthChecks& health) {
  count_other_cases(reviews);
  const Noise noise(reviews);
  for (Review& review : reviews) {
    for (auto& entry : review.slow) decide(entry.second, *review.series, noise, health);
    for (Pattern& pattern : review.patterns) {
      Outlier& slow = pattern.typical;
      decide(slow, *review.series, noise, health);
      // Its members confirm each other, and a pattern drains no node, so one retest is enough.
      if (slow.is_of_a_trial()) slow.is_confirmed = slow.repeats > 1;
      slow.leaves_doubt = !slow.is_tolerated;
    }
  }
}

}  // namespace accelbench::analysis
