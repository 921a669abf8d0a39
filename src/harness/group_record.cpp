#include "harness/group_record.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "core/statistics.hpp"
#include "harness/trace.hpp"

namespace accelbench {
namespace {

std::string name_of_rank(const Roster& roster, size_t rank) {
  return ranks::name_of_rank(static_cast<int64_t>(rank), roster.places.at(rank).host);
}

Check check_from(const Json& json) {
  // JSON has no infinity.
  const Json& error = json.at("error");
  return {.method = json.at("method"),
          .compared = json.at("compared"),
          .written = json.value("written", int64_t{0}),
          .error = error.is_number() ? error.get<double>() : HUGE_VAL,
          .limit = json.at("limit"),
          .errors = fields_from(json.value("errors", Json::object())),
          .problem = json.at("problem"),
          .inconclusive = json.at("inconclusive"),
          .timed_calls = json.value("timed_calls", int64_t{0}),
          .verified_calls = json.value("verified_calls", int64_t{0}),
          .output_share = json.contains("output_share")
                              ? std::optional<double>(json.at("output_share"))
                              : std::nullopt};
}

void keep_largest(const Fields& errors, Fields& largest) {
  for (const auto& [name, value] : errors) {
    const Value* known = largest.find(name);
    if (known == nullptr || (known->index() == value.index() && *known < value))
      largest.set(name, value);
  }
}

/// What every rank says is no one rank's fault, and may itself name the rank to blame.
Check merged_check(const Roster& roster, const std::vector<Json>& contributions) {
  const auto problem_of = [](const Json& each) { return each.at("check").at("problem"); };
  const bool is_unanimous = std::ranges::all_of(contributions, [&](const Json& each) {
    return problem_of(each) == problem_of(contributions.front());
  });
  Check whole;
  int wrong = 0;
  for (size_t rank = 0; rank < contributions.size(); ++rank) {
    Check own = check_from(contributions[rank].at("check"));
    if (!own.problem.empty()) {
      ++wrong;
      if (!is_unanimous) own.problem = name_of_rank(roster, rank) + ": " + own.problem;
    }
    whole.add(own);
    keep_largest(own.errors, whole.errors);
  }
  if (wrong > 1) whole.problem += fmt::format("; {} of the ranks have wrong data", wrong);
  return whole;
}

/// An error wins over what is merely unsupported. What every rank says is no one rank's fault.
std::optional<Share::Failure> failure_among(const Roster& roster,
                                            const std::vector<Json>& contributions) {
  const auto weight = [](const Json& each) {
    return each.contains("failure") ? 1 + static_cast<int>(each["failure"]["is_error"] == true) : 0;
  };
  const auto worst = std::ranges::max_element(contributions, {}, weight);
  if (weight(*worst) == 0) return std::nullopt;
  const Json& failure = worst->at("failure");
  std::string reason = failure.at("reason");
  if (std::count(contributions.begin(), contributions.end(), *worst) < std::ssize(contributions))
    reason = name_of_rank(roster, worst - contributions.begin()) + ": " + reason;
  return Share::Failure{weight(*worst) > 1 ? Status::error : Status::unsupported, reason,
                        failure.at("does_not_fit")};
}

void add_places(const Roster& roster, Record& record) {
  Json& entries = record.rest["ranks"] = Json::array();
  for (int rank = 0; rank < std::ssize(roster.places); ++rank) {
    entries.push_back({{"rank", rank},
                       {"host", roster.places[rank].host},
                       {"device", identity_of(roster.device_of(rank))},
                       {"metrics", Json::object()}});
  }
  note_emulation(std::ranges::any_of(roster.places, &ranks::Place::shares_device), record);
}

}  // namespace

JobResult result_of(const Job& job, const Inventory& inventory, Share share) {
  if (share.failure) {
    return {record_without_figures(job, inventory, share.failure->status, share.failure->reason),
            share.failure->does_not_fit};
  }
  Outcome& outcome = share.outcome;
  if (job.kind != Job::Kind::alone && outcome.members.empty() && !outcome.own_metrics.empty())
    outcome.members = {{job.devices.front(), outcome.own_metrics, outcome.own_implementation}};
  return {record_of(job, inventory, outcome, share.conditions, Ceilings::shipped()), false,
          std::move(share.spans)};
}

Json contribution_of(const Share& share) {
  if (share.failure) {
    return {{"failure",
             {{"is_error", share.failure->status == Status::error},
              {"reason", share.failure->reason},
              {"does_not_fit", share.failure->does_not_fit}}}};
  }
  const Outcome& outcome = share.outcome;
  std::vector<Metric> metrics = outcome.own_metrics;
  if (metrics.empty() && !outcome.timing.own_samples.empty())
    metrics = {time_metric(median(outcome.timing.own_samples))};
  Json check = json_of(outcome.check);
  check["problem"] = outcome.check.problem;
  check["inconclusive"] = outcome.check.inconclusive;
  return {{"check", std::move(check)},
          {"metrics", json_of(metrics)},
          {"implementation", json_of(outcome.own_implementation)},
          {"telemetry", json_of(share.conditions.front())},
          {"matrix", json_of(outcome.links)},
          {"spans", json_of(share.spans)}};
}

JobResult result_of(const Job& job, const Roster& roster, Share first,
                    const std::vector<Json>& contributions) {
  if (const std::optional<Share::Failure> failure = failure_among(roster, contributions))
    return {record_without_figures(job, roster, failure->status, failure->reason),
            failure->does_not_fit};

  Outcome& outcome = first.outcome;
  outcome.check = merged_check(roster, contributions);
  outcome.members.clear();
  outcome.links.clear();
  JobResult result{record_of(job, roster.inventory_of(job.host), outcome, first.conditions,
                             Ceilings::shipped())};
  add_places(roster, result.record);
  Json& rest = result.record.rest;
  for (size_t rank = 0; rank < contributions.size(); ++rank) {
    const Json& own = contributions[rank];
    for (const char* field : {"implementation", "telemetry"})
      rest["ranks"][rank][field] = own[field];
    std::ranges::move(spans_from(own["spans"]), std::back_inserter(result.spans));
    if (result.record.metrics.empty()) continue;
    rest["ranks"][rank]["metrics"] = own["metrics"];
    for (const Json& link : own["matrix"]) rest["matrix"].push_back(link);
  }
  return result;
}

Record record_without_figures(const Job& job, const Roster& roster, Status status,
                              std::string reason) {
  Record record =
      record_without_figures(job, roster.inventory_of(job.host), status, std::move(reason));
  if (job.kind == Job::Kind::together) add_places(roster, record);
  return record;
}

}  // namespace accelbench
