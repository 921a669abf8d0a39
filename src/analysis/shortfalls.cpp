#include "analysis/shortfalls.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "analysis/distributions.hpp"
#include "analysis/series.hpp"
#include "analysis/wording.hpp"
#include "core/statistics.hpp"
#include "core/text.hpp"

namespace accelbench::analysis {
namespace {

using Subject = Shortfall::Subject;

constexpr size_t kEnoughPeers = 8;
constexpr double kOutlierZ = 3.5;
constexpr double kDeviationsPerMad = 1.4826;
constexpr double kFalseFailuresPerFleet = 0.001;
// Gaps, as logarithms of how many times slower.
const double kGapThatMatters = std::log(1.05);
const double kGapAmongFew = std::log(1.10);
const double kPlainGap = std::log(1.25);
const double kWatchBelowExpected = -std::log(0.85);
const double kFailBelowExpected = -std::log(0.75);

/// A logarithm that rises as the figure gets worse.
double badness(double value, const Figure& figure) {
  return std::log(std::max(value, 1e-30)) * (figure.is_rate() ? -1 : 1);
}

class SeriesJudge {
 public:
  SeriesJudge(const Series& series, double failing_z) : series_(series), failing_z_(failing_z) {
    for (const Contender& contender : series.contenders) values_.push_back(contender.typical());
    typical_ = median(values_);
    std::vector<double> distances;
    distances.reserve(values_.size());
    for (const double value : values_) distances.push_back(std::abs(gap(value, typical_)));
    deviation_ = kDeviationsPerMad * median(distances);
  }

  /// Returns how many figures had peers or an expectation.
  size_t judge(const Expectations& expectations, Coverage& coverage, std::vector<Shortfall>& all) {
    const Sighting& first = series_.contenders.front().readings.front().at;
    const Expectation* expectation =
        series_.whole && !first.result->emulated
            ? expectations.of(*first.member).find(*first.result, series_.figure->name)
            : nullptr;
    if (expectation != nullptr)
      coverage.typical.push_back({*first.result->work, first.member->model, series_.figure->name,
                                  shown(typical_), reference_of(*expectation), expectation->basis});

    std::vector<Shortfall> found;
    std::set<std::string> cleared;
    const std::optional<size_t> awaited = rank_that_was_waited_for();
    for (size_t i = 0; i < values_.size(); ++i) {
      std::optional<Shortfall> worst = awaited == i ? late_arrival(i) : against_peers(i);
      if (expectation != nullptr) {
        std::optional<Shortfall> absolute = against(*expectation, i);
        if (absolute && (!worst || absolute->severity > worst->severity)) worst = absolute;
      }
      if (worst) {
        found.push_back(std::move(*worst));
      } else if (series_.subject == Subject::group) {
        for (std::string& host : hosts_of(*series_.contenders[i].readings.front().at.result))
          cleared.insert(std::move(host));
      }
    }
    if (series_.subject == Subject::group) name_suspects(cleared, found);
    if (series_.subject == Subject::link) blame_shared_ends(found);
    std::ranges::move(found, std::back_inserter(all));
    return expectation != nullptr || values_.size() > 1 ? values_.size() : 0;
  }

 private:
  double gap(double value, double reference) const {
    return badness(value, *series_.figure) - badness(reference, *series_.figure);
  }

  std::string shown(double value) const { return format_value(value, series_.figure->unit); }

  std::string reference_of(const Expectation& expectation) const {
    return expectation.expected > 0 ? "expected " + shown(expectation.expected)
                                    : "limit " + shown(expectation.limit);
  }

  /// It is seen in the worst launch, which is where the evidence is.
  Shortfall shortfall(size_t i, double value, double reference, Severity severity,
                      const std::string& beside) const {
    const Contender& contender = series_.contenders[i];
    const Reading& worst = *std::ranges::max_element(
        contender.readings, {}, [&](const Reading& each) { return gap(each.value, reference); });
    return {.at = worst.at,
            .subject = series_.subject,
            .device = contender.place.device,
            .peer_host = std::string(contender.peer.host),
            .peer_device = contender.peer.device,
            .figure = series_.figure,
            .value = value,
            .reference = reference,
            .gap = gap(value, reference),
            .severity = severity,
            .text = fmt::format("{} {} {}", series_.figure->name, shown(value), beside)};
  }

  /// Among a few, the suspect would drag the median and the deviation its own way.
  std::pair<double, double> others_than(size_t i) const {
    if (values_.size() >= kEnoughPeers) return {typical_, deviation_};
    std::vector<double> others = values_;
    others.erase(others.begin() + static_cast<ptrdiff_t>(i));
    const double middle = median(others);
    for (double& value : others) value = std::abs(gap(value, middle));
    return {middle, kDeviationsPerMad * median(others)};
  }

  std::optional<Shortfall> against_peers(size_t i) const {
    if (values_.size() < 2) return std::nullopt;
    const auto [reference, deviation] = others_than(i);
    const double slower = gap(values_[i], reference);
    // Simulated devices share one processor, so they disturb each other.
    const Sighting& at = series_.contenders[i].readings.front().at;
    const bool many =
        values_.size() >= kEnoughPeers && !at.member->simulated && !at.result->emulated;
    const bool has_no_link =
        (at.member->simulated && at.result->work->benchmark.starts_with("transfer.")) ||
        (at.result->emulated && series_.subject == Subject::link);
    const double least = many ? kGapThatMatters : values_.size() > 2 ? kGapAmongFew : kPlainGap;
    if (slower <= least || slower <= kOutlierZ * deviation) return std::nullopt;
    const bool certain = values_.size() > 2 && !has_no_link &&
                         (slower > kPlainGap || (many && slower > failing_z_ * deviation));
    return shortfall(i, values_[i], reference, certain ? Severity::fail : Severity::watch,
                     fmt::format("against {} for its {}", shown(reference),
                                 counted(values_.size() - 1, "peer")));
  }

  /// The last rank to reach a collective spends the least time in it: the others were waiting.
  std::optional<size_t> rank_that_was_waited_for() const {
    if (!series_.includes_waiting || series_.figure->name != "time" || values_.size() < 3)
      return std::nullopt;
    std::vector<double> sorted = values_;
    std::ranges::sort(sorted);
    const double lead = gap(sorted[1], sorted[0]);
    if (lead <= kPlainGap || lead <= kOutlierZ * deviation_) return std::nullopt;
    return std::ranges::min_element(values_) - values_.begin();
  }

  std::optional<Shortfall> late_arrival(size_t i) const {
    // The root of a one-sided collective finishes early by design.
    const std::string& name = series_.contenders[i].readings.front().at.result->work->benchmark;
    if (name == "collective.broadcast" || name == "collective.send_recv") return std::nullopt;
    Shortfall late = shortfall(
        i, values_[i], typical_, Severity::fail,
        fmt::format("against {} for the other ranks: it arrives last, and they wait for it",
                    shown(typical_)));
    late.gap = -late.gap;
    return late;
  }

  std::optional<Shortfall> against(const Expectation& expectation, size_t i) const {
    const double reference = expectation.expected > 0 ? expectation.expected : expectation.limit;
    const double failing =
        expectation.limit > 0 ? gap(expectation.limit, reference) : kFailBelowExpected;
    const std::vector<Reading>& readings = series_.contenders[i].readings;
    std::vector<double> bad;
    std::vector<std::string> launches;
    for (const Reading& reading : readings) {
      if (gap(reading.value, reference) <= failing) continue;
      bad.push_back(reading.value);
      launches.push_back(std::to_string(reading.at.result->launch));
    }
    const double slower = gap(values_[i], reference);
    if (bad.empty() && slower <= kWatchBelowExpected) return std::nullopt;
    if (bad.empty() && expectation.expected == 0) return std::nullopt;

    // One bad launch among good ones may be chance, and two are not.
    const Severity severity = slower > failing || bad.size() > 1 ? Severity::fail : Severity::watch;
    const bool at_times = !bad.empty() && bad.size() < readings.size();
    const std::string when = at_times
                                 ? fmt::format("in launch{} {} of {}, ", bad.size() > 1 ? "es" : "",
                                               list_some(launches, 6), readings.size())
                                 : "";
    Shortfall below = shortfall(
        i, at_times ? median(bad) : values_[i], reference, severity,
        fmt::format("{}against {} ({})", when, reference_of(expectation), expectation.basis));
    below.below_expectation = true;
    return below;
  }

  /// A host is cleared by a healthy group, and accused by being slow with different partners.
  static void name_suspects(const std::set<std::string>& cleared, std::vector<Shortfall>& found) {
    std::map<std::string, int> slow_groups;
    for (Shortfall& each : found) {
      const std::vector<std::string> hosts = hosts_of(*each.at.result);
      for (const std::string& host : hosts) {
        if (hosts.size() > 1 && cleared.contains(host)) continue;
        each.suspects.push_back(host);
        ++slow_groups[host];
      }
    }
    for (Shortfall& each : found) {
      std::vector<std::string> repeated = each.suspects;
      std::erase_if(repeated, [&](const std::string& host) { return slow_groups[host] < 2; });
      if (!repeated.empty()) each.suspects = repeated;
    }
  }

  /// When most of a device's links are slow, the fault is the device's and not its partners'.
  void blame_shared_ends(std::vector<Shortfall>& found) const {
    using End = std::pair<Place, bool>;  // and whether it receives
    std::map<End, size_t> links;
    std::map<End, size_t> slow_links;
    for (const Contender& each : series_.contenders) {
      ++links[{each.place, false}];
      ++links[{each.peer, true}];
    }
    std::vector<std::array<End, 2>> ends;
    const std::vector<Shortfall> slow = std::exchange(found, {});
    for (const Shortfall& each : slow) {
      ends.push_back({End{{each.at.member->host, each.device}, false},
                      End{{each.peer_host, each.peer_device}, true}});
      for (const End& end : ends.back()) ++slow_links[end];
    }
    const auto share = [&](const End& end) {
      return slow_links[end] < 2
                 ? 0.0
                 : static_cast<double>(slow_links[end]) / static_cast<double>(links[end]);
    };
    for (size_t i = 0; i < slow.size(); ++i) {
      Shortfall& each = found.emplace_back(slow[i]);
      const End& end = ends[i][share(ends[i][1]) > share(ends[i][0]) ? 1 : 0];
      if (share(end) <= 0.5) continue;
      each.subject = Subject::device;
      each.device = end.first.device;
      for (const Member& rank : each.at.result->ranks) {
        if (Place{rank.host, rank.device} == end.first) each.at.member = &rank;
      }
      each.text = fmt::format("{} of its {} {} links are slow: {}", slow_links[end], links[end],
                              end.second ? "incoming" : "outgoing", each.text);
    }
  }

  const Series& series_;
  double failing_z_;
  std::vector<double> values_;
  double typical_ = 0;
  double deviation_ = 0;
};

}  // namespace

std::vector<std::string> Coverage::expectations() const {
  std::vector<std::string> lines;
  lines.reserve(typical.size());
  for (const Typical& each : typical)
    lines.push_back(fmt::format("{} on {}: {} {}, {} ({})", each.work.title(), each.model,
                                each.metric, each.value, each.reference, each.basis));
  return lines;
}

std::vector<Shortfall> find_shortfalls(const std::vector<const Run*>& runs,
                                       const Expectations& expectations, Coverage& coverage) {
  const std::vector<Series> all = series_of(runs);
  for (const Series& series : all) coverage.figures += series.contenders.size();
  // The more figures there are, the further the worst healthy one strays.
  const double failing_z =
      std::max(kOutlierZ,
               z_exceeded_with(kFalseFailuresPerFleet / static_cast<double>(coverage.figures + 1)));

  std::vector<Shortfall> found;
  std::map<std::string, bool> is_rated;
  for (const Series& series : all) {
    const size_t rated = SeriesJudge(series, failing_z).judge(expectations, coverage, found);
    const Sighting& first = series.contenders.front().readings.front().at;
    coverage.rated += rated;
    coverage.models.insert(first.member->model);
    if (series.whole)
      coverage.metrics[lower_case(first.result->work->benchmark)].insert(
          lower_case(series.figure->name));
    is_rated[first.result->work->benchmark + " on " + first.member->model] |= rated > 0;
  }
  for (const auto& [name, rated] : is_rated) {
    if (!rated) coverage.unrated.insert(name);
  }
  return found;
}

}  // namespace accelbench::analysis
