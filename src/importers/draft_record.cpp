#include "importers/draft_record.hpp"

namespace accelbench::importers {
namespace {

Json metrics_of(const std::vector<Figure>& figures) {
  Json metrics = Json::object();
  for (const Figure& figure : figures) {
    Json& metric = metrics[figure.name] = {{"value", figure.value},
                                           {"unit", figure.unit},
                                           {"better", figure.is_rate() ? "higher" : "lower"}};
    if (figure.resolution > 0) metric["resolution"] = figure.resolution;
  }
  return metrics;
}

std::string backend_of(const Draft& draft) {
  const std::string& model = draft.self.model;
  if (model.find("AMD") != std::string::npos || draft.tool == "rccl-tests" || draft.tool == "MoRI")
    return "hip";
  const bool nvidia =
      model.starts_with("NVIDIA") || draft.tool == "nvbandwidth" || draft.tool == "nccl-tests";
  return nvidia ? "cuda" : "unknown";
}

}  // namespace

Record record_of(const Draft& draft, const std::string& path) {
  const bool measured = draft.status == Status::unverified;
  Record record{.benchmark = draft.benchmark,
                .params = draft.params,
                .backend = backend_of(draft),
                .host = draft.self.host,
                .device_index = draft.self.device,
                .device_name = draft.self.model,
                .status = draft.status,
                .reason = measured ? "imported from " + draft.tool : draft.reason};
  Json& rest = record.rest;
  if (measured) rest["metrics"] = metrics_of(draft.self.figures);
  if (draft.status == Status::unsupported) rest["optional"] = true;
  rest["source"] = {
      {"tool", draft.tool}, {"file", path}, {"line", draft.line}, {"command", draft.command}};
  rest["work"] = json_of(draft.work);
  if (!draft.implementation.empty()) rest["implementation"] = json_of(draft.implementation);
  if (!draft.outputs.empty()) rest["outputs"] = json_of(draft.outputs);
  if (!draft.losses.empty()) {
    rest["outputs"]["losses"] = draft.losses;
    rest["outputs"]["steps"] = draft.steps;
  }
  for (const Member& rank : draft.ranks)
    rest["ranks"].push_back({{"host", rank.host},
                             {"device", {{"index", rank.device}, {"name", rank.model}}},
                             {"metrics", metrics_of(rank.figures)}});
  for (const results::Link& link : draft.links)
    rest["matrix"].push_back(
        {{"from", link.from}, {"to", link.to}, {"metrics", metrics_of(link.figures)}});
  return record;
}

}  // namespace accelbench::importers
