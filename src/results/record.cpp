#include "results/record.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "core/error.hpp"
#include "core/text.hpp"

namespace accelbench {
namespace {

constexpr std::array<std::string_view, 5> kStatusNames{"passed", "failed", "error", "unsupported",
                                                       "unverified"};

constexpr std::array<std::string_view, 8> kFailureNames{
    "wrong_data",    "tool_verdict",      "crash",    "hang", "failed_call",
    "communication", "impossible_figure", "no_answer"};

using TypeTest = bool (Json::*)() const noexcept;

const Json& required(const Json& object, const char* name, TypeTest has_type, const char* type) {
  const auto field = object.find(name);
  if (field == object.end()) throw UsageError(fmt::format("the field '{}' is missing", name));
  if (!((*field).*has_type)())
    throw UsageError(fmt::format("the field '{}' must be {}", name, type));
  return *field;
}

std::string required_text(const Json& object, const char* name) {
  return required(object, name, &Json::is_string, "text");
}

int required_integer(const Json& object, const char* name) {
  return required(object, name, &Json::is_number_integer, "a whole number");
}

const Json& required_object(const Json& object, const char* name) {
  return required(object, name, &Json::is_object, "an object");
}

Status status_named(const std::string& name) {
  const auto* found = std::ranges::find(kStatusNames, lower_case(name));
  if (found == kStatusNames.end())
    throw UsageError(unknown_word("status", name, {kStatusNames.begin(), kStatusNames.end()}));
  return static_cast<Status>(found - kStatusNames.begin());
}

/// Removes the fields that Record holds itself, and the object if nothing else is in it.
void remove_known(Json& parent, const std::string& name, std::initializer_list<const char*> known) {
  Json& object = parent.at(name);
  for (const char* field : known) object.erase(field);
  if (object.empty()) parent.erase(name);
}

}  // namespace

std::string_view name_of(Status status) { return kStatusNames.at(static_cast<size_t>(status)); }

std::string_view name_of(FailureKind kind) { return kFailureNames.at(static_cast<size_t>(kind)); }

std::optional<FailureKind> failure_kind_named(std::string_view name) {
  const auto* found = std::ranges::find(kFailureNames, name);
  if (found == kFailureNames.end()) return std::nullopt;
  return static_cast<FailureKind>(found - kFailureNames.begin());
}

void Record::fail(const Failure& failure, std::string why) {
  const bool is_verdict =
      failure.kind == FailureKind::wrong_data || failure.kind == FailureKind::tool_verdict;
  status = is_verdict ? Status::failed : Status::error;
  reason = std::move(why);
  metrics.clear();
  rest["failure"] = {{"kind", name_of(failure.kind)}, {"suspects", failure.suspects}};
}

const Metric* Record::metric(std::string_view name) const {
  const auto found = std::ranges::find(metrics, name, &Metric::name);
  return found == metrics.end() ? nullptr : &*found;
}

std::string Record::label() const {
  const auto stored = rest.find("label");
  return stored != rest.end() && stored->is_string() ? stored->get<std::string>()
                                                     : params.canonical();
}

Json json_of(const std::vector<Metric>& metrics) {
  Json object = Json::object();
  for (const Metric& metric : metrics) {
    object[metric.name] = {{"value", metric.value},
                           {"unit", metric.unit},
                           {"better", metric.better == Better::lower ? "lower" : "higher"}};
  }
  return object;
}

std::vector<Metric> metrics_from(const Json& object) {
  std::vector<Metric> metrics;
  for (const auto& [name, metric] : object.items()) {
    const std::string better = lower_case(required_text(metric, "better"));
    if (better != "lower" && better != "higher")
      throw UsageError(unknown_word("direction", better, {"lower", "higher"}));
    metrics.push_back({.name = name,
                       .value = required(metric, "value", &Json::is_number, "a number"),
                       .unit = required_text(metric, "unit"),
                       .better = better == "lower" ? Better::lower : Better::higher});
  }
  return metrics;
}

Json json_of(const Record& record) {
  Json json = {{"schema", kSchemaVersion},
               {"benchmark", record.benchmark},
               {"params", json_of(record.params)},
               {"backend", record.backend},
               {"host", record.host},
               {"device", {{"index", record.device_index}, {"name", record.device_name}}},
               {"launch", record.launch},
               {"status", name_of(record.status)}};
  if (!record.reason.empty()) json["reason"] = record.reason;
  json["metrics"] = json_of(record.metrics);
  json.update(record.rest, /*merge_objects=*/true);
  return json;
}

void require_known_schema(const Json& document) {
  if (!document.is_object()) throw UsageError("expected a JSON object");
  if (const int schema = required_integer(document, "schema"); schema != kSchemaVersion) {
    throw UsageError(
        fmt::format("schema version {} is not one that this accelbench reads (it reads {})", schema,
                    kSchemaVersion));
  }
}

Record record_from(Json json) {
  require_known_schema(json);
  const Json& device = required_object(json, "device");
  Record record{.benchmark = required_text(json, "benchmark"),
                .params = fields_from(required_object(json, "params")),
                .backend = required_text(json, "backend"),
                .host = required_text(json, "host"),
                .device_index = required_integer(device, "index"),
                .device_name = required_text(device, "name"),
                .launch = required_integer(json, "launch"),
                .status = status_named(required_text(json, "status")),
                .reason = json.contains("reason") && !json["reason"].is_null()
                              ? required_text(json, "reason")
                              : "",
                .metrics = metrics_from(required_object(json, "metrics"))};

  for (const char* field : {"schema", "benchmark", "backend", "host", "launch", "status", "reason"})
    json.erase(field);
  remove_known(json, "device", {"index", "name"});
  for (const Metric& metric : record.metrics)
    remove_known(json["metrics"], metric.name, {"value", "unit", "better"});
  remove_known(json, "metrics", {});
  for (const auto& [name, value] : record.params) {
    const Json& given = json["params"][name];
    if (!given.is_structured() && !given.is_null()) json["params"].erase(name);
  }
  remove_known(json, "params", {});
  record.rest = std::move(json);
  return record;
}

}  // namespace accelbench
