#include "analysis/compare.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "analysis/wording.hpp"
#include "core/statistics.hpp"
#include "core/text.hpp"

namespace accelbench::analysis {
namespace {

template <typename Words>
bool contains(const Words& words, const std::string& word) {
  return std::ranges::find(words, word) != words.end();
}

std::set<std::string> parameters_of(const Run& base, const Run& candidate) {
  std::set<std::string> names;
  for (const Run* run : {&base, &candidate}) {
    for (const CaseResults& each : cases_of({run})) {
      for (const auto& parameter : each.work.params) names.insert(parameter.first);
    }
  }
  return names;
}

/// The devices that ran a case, if they are all on one host.
std::set<int> devices_of_one_host(const CaseResults& cases) {
  std::set<int> devices;
  for (const Result* result : cases.results) {
    if (result->self.host != cases.results.front()->self.host) return {};
    devices.insert(result->self.device);
  }
  return devices;
}

/// One value for each launch: the median over the devices that measured it in that unit.
std::vector<double> launches_of(const CaseResults* cases, const Figure& like,
                                std::optional<int> device, double& resolution) {
  if (cases == nullptr) return {};
  std::map<int, std::vector<double>> by_launch;
  for (const Result* result : cases->results) {
    const Figure* figure = results::find_figure(result->self.figures, like.name);
    if (!result->has_figures() || figure == nullptr || figure->unit != like.unit ||
        figure->better != like.better || (device && result->self.device != *device))
      continue;
    by_launch[result->launch].push_back(figure->value);
    resolution = std::max(resolution, figure->resolution);
  }
  std::vector<double> values;
  values.reserve(by_launch.size());
  for (const auto& launch : by_launch) values.push_back(median(launch.second));
  return values;
}

std::string why_absent(const CaseResults* candidate, const Figure& wanted) {
  if (candidate == nullptr) return "the candidate lacks this case";
  for (const Figure* figure : candidate->metrics()) {
    if (figure->name == wanted.name &&
        (figure->unit != wanted.unit || figure->better != wanted.better))
      return fmt::format("the candidate's figure in '{}' cannot be converted to the base's '{}'",
                         figure->unit, wanted.unit);
  }
  const Result& first = *candidate->results.front();
  return first.has_figures() ? "the candidate lacks this metric"
                             : "unsupported in the candidate: " + first.reason;
}

class Comparer {
 public:
  Comparer(const Run& base, const Run& candidate, const CompareOptions& options)
      : base_(base), candidate_(candidate), options_(options) {
    result_ = {.base = base.path,
               .candidate = candidate.path,
               .margin = options.margin,
               .differences = setup_differences(base, candidate)};
    read_options();
  }

  Comparison compare() {
    const std::vector<CaseResults> before = chosen_cases(base_);
    const std::vector<CaseResults> after = chosen_cases(candidate_);
    const std::vector<const CaseResults*> matches = match_cases(before, after);
    for (size_t i = 0; i < before.size(); ++i) add_case(before[i], matches[i]);

    const std::set<const CaseResults*> matched(matches.begin(), matches.end());
    std::vector<std::string> added;
    for (const CaseResults& each : after) {
      if (matched.contains(&each)) continue;
      added.push_back(each.work.title());
      if (each.broken() != nullptr) add_failure(each.work, *each.broken());
    }
    if (!added.empty())
      result_.notes.push_back("Only in the candidate, so not compared: " + list_some(added, 4));
    for (const std::string& metric : options_.metrics) {
      if (!base_metrics_.contains(metric))
        throw UsageError(
            "--metrics: " +
            unknown_word("metric", metric, {base_metrics_.begin(), base_metrics_.end()}));
    }
    if (result_.cases.empty()) result_.notes.emplace_back("The base has no figure to compare.");

    std::vector<Change*> changes;
    changes.reserve(result_.cases.size());
    for (ComparedMetric& each : result_.cases) changes.push_back(&each.change);
    judge_changes(changes, options_.margin);
    for (Difference& difference : result_.differences)
      difference.declared |= is_varied(difference.kind) || is_varied(lower_case(difference.name));
    note_what_did_not_vary();
    if (!shares_left_out_.empty())
      result_.notes.push_back("Shares of unlike devices' limits, so not compared: " +
                              list_some({shares_left_out_.begin(), shares_left_out_.end()}, 4));
    add_notes(base_);
    add_notes(candidate_);
    return std::move(result_);
  }

 private:
  void read_options() {
    const std::set<std::string> parameters = parameters_of(base_, candidate_);
    std::vector<std::string> valid = kinds_of_difference();
    valid.emplace_back("all");
    std::set<std::string> traits;
    for (const Trait& trait : setup_of({&base_, &candidate_}))
      traits.insert(lower_case(trait.name));
    for (const std::string& given : options_.vary) {
      std::string word = lower_case(given);
      if (word == "power_cap" || word == "power-cap") word = "power";
      if (contains(valid, word) || (traits.contains(word) && !parameters.contains(given))) {
        varied_.insert(word);
      } else if (parameters.contains(given)) {
        varied_parameters_.insert(given);
      } else {
        throw UsageError("--vary: " + unknown_word("difference", given, valid));
      }
    }
    for (const auto& condition : options_.where) {
      if (!parameters.contains(condition.first))
        throw UsageError("--where: " + unknown_word("parameter", condition.first,
                                                    {parameters.begin(), parameters.end()}));
    }
  }

  bool is_varied(const std::string& what) const {
    return varied_.contains(what) || varied_.contains("all");
  }

  /// A varied parameter's value is kept aside, so that the rest decide the match.
  std::vector<CaseResults> chosen_cases(const Run& run) const {
    std::vector<CaseResults> cases = cases_of({&run});
    std::erase_if(cases, [&](const CaseResults& each) {
      return !each.work.agrees_with({.benchmark = each.work.benchmark, .params = options_.where});
    });
    return ignoring(std::move(cases), varied_parameters_);
  }

  void add_failure(const Case& work, const Result& broken) {
    result_.cases.push_back(
        {.work = work,
         .change = {.verdict = Verdict::regressed,
                    .reason = fmt::format("{} on {} device {}: {}", name_of(broken.status),
                                          broken.self.host, broken.self.device, broken.reason)}});
  }

  /// Returns whether the two may be compared.
  bool add_differences(const CaseResults& before, const CaseResults& after) {
    std::vector<Difference> found = case_differences(before, after);
    for (const std::string& name : varied_parameters_) {
      Difference parameter{"parameter", name,
                           results::text_in(before.results.front()->work->params, name),
                           results::text_in(after.results.front()->work->params, name), true};
      if (parameter.base != parameter.candidate) found.push_back(std::move(parameter));
    }
    for (const Difference& difference : found) {
      if (listed_.insert(difference.name).second) result_.differences.push_back(difference);
    }
    return is_varied("inputs") || std::ranges::none_of(found, [](const Difference& each) {
             return each.kind == "inputs";
           });
  }

  void add_case(const CaseResults& before, const CaseResults* after) {
    const std::vector<const Figure*> metrics = before.metrics();
    for (const Figure* figure : metrics) base_metrics_.insert(figure->name);
    if (after != nullptr && after->broken() != nullptr)
      return add_failure(before.work, *after->broken());
    if (const Result* broken = before.broken()) {
      result_.cases.push_back({.work = before.work,
                               .change = {.verdict = Verdict::missing,
                                          .reason = "the base failed: " + broken->reason}});
    }
    const bool comparable = after == nullptr || add_differences(before, *after);

    std::vector<std::optional<int>> devices{std::nullopt};
    if (const std::set<int> own = devices_of_one_host(before);
        own.size() > 1 && after != nullptr && shares_devices(own, *after))
      devices = std::vector<std::optional<int>>(own.begin(), own.end());
    for (const std::optional<int> device : devices) {
      for (const Figure* figure : metrics) {
        if (!is_wanted(*figure, before, after)) continue;
        Change change{.better = figure->better};
        change.base_launches = launches_of(&before, *figure, device, change.resolution);
        change.candidate_launches = launches_of(after, *figure, device, change.resolution);
        if (change.base_launches.empty()) continue;
        if (change.candidate_launches.empty()) {
          change.verdict = Verdict::missing;
          change.reason = why_absent(after, *figure);
        } else if (!comparable) {
          change.reason = "the inputs differ; --vary inputs compares them all the same";
        }
        result_.cases.push_back(
            {before.work, device, figure->name, figure->unit, std::move(change)});
      }
    }
  }

  /// A share of a device's own peak or memory is lower on a better model that does no worse.
  bool is_wanted(const Figure& figure, const CaseResults& before, const CaseResults* after) {
    if (!options_.metrics.empty()) return contains(options_.metrics, figure.name);
    if (figure.unit != "%" || after == nullptr ||
        before.results.front()->self.model == after->results.front()->self.model)
      return true;
    shares_left_out_.insert(figure.name);
    return false;
  }

  /// Whether the candidate has the base's devices. On the same host, one that is gone is missing.
  bool shares_devices(const std::set<int>& own, const CaseResults& after) const {
    const std::set<int> theirs = devices_of_one_host(after);
    return own == theirs ||
           (!theirs.empty() && after.results.front()->self.host == base_.results.front().self.host);
  }

  /// A gate would otherwise pass an update that never took effect.
  void note_what_did_not_vary() {
    for (const std::string& word : varied_) {
      const auto is_meant = [&](const Difference& each) {
        return each.kind == word || lower_case(each.name) == word;
      };
      if (word != "all" && std::ranges::none_of(result_.differences, is_meant))
        result_.notes.push_back(
            fmt::format("--vary {}: the two runs record no such difference.", word));
    }
  }

  void add_notes(const Run& run) {
    result_.notes.insert(result_.notes.end(), run.warnings.begin(), run.warnings.end());
    if (run.published) {
      result_.notes.push_back(fmt::format("{} is published and unverified ({}). {}", run.path,
                                          run.published->source, run.published->conditions));
    } else if (const size_t count =
                   std::ranges::count(run.results, Status::unverified, &Result::status)) {
      result_.notes.push_back(fmt::format("{} has {}: accelbench did not check their output.",
                                          run.path, counted(count, "unverified record")));
    }
    if (std::ranges::any_of(run.results, &Result::injected))
      result_.notes.push_back(run.path + " has faults that were injected on purpose.");
    if (std::ranges::any_of(run.results, &Result::emulated))
      result_.notes.push_back(run.path + " has emulated ranks, which say nothing of real links.");
  }

  const Run& base_;
  const Run& candidate_;
  const CompareOptions& options_;
  std::set<std::string> varied_;
  std::set<std::string> varied_parameters_;
  std::set<std::string> listed_;
  std::set<std::string> base_metrics_;
  std::set<std::string> shares_left_out_;
  Comparison result_;
};

}  // namespace

std::string ComparedMetric::title() const {
  return device ? fmt::format("{} on device {}", work.title(), *device) : work.title();
}

Verdict Comparison::verdict() const {
  Verdict gravest = cases.empty() ? Verdict::inconclusive : Verdict::same;
  for (const ComparedMetric& each : cases) gravest = std::max(gravest, each.change.verdict);
  return gravest == Verdict::missing ? Verdict::inconclusive : gravest;
}

ExitCode Comparison::exit_code() const {
  if (verdict() == Verdict::regressed) return ExitCode::failed;
  return verdict() == Verdict::inconclusive ? ExitCode::incomplete : ExitCode::passed;
}

std::vector<std::string> Comparison::undeclared() const {
  std::vector<std::string> kinds;
  for (const Difference& difference : differences) {
    if (!difference.declared && !contains(kinds, difference.kind)) kinds.push_back(difference.kind);
  }
  return kinds;
}

int Comparison::launches_needed() const {
  int most = 0;
  for (const ComparedMetric& each : cases) most = std::max(most, each.change.launches_needed);
  return most;
}

Comparison compare(const Run& base, const Run& candidate, const CompareOptions& options) {
  return Comparer(base, candidate, options).compare();
}

}  // namespace accelbench::analysis
