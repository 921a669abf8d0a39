// SuperBench's summaries and baselines: for each node, a flat object of "benchmark/metric:rank".

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "core/limits.hpp"
#include "core/text.hpp"
#include "importers/harvest.hpp"
#include "results/json_view.hpp"

namespace accelbench::importers {
namespace {

struct Key {
  std::string benchmark;
  /// What follows a colon in the benchmark's name, for one that is run in several ways.
  std::string variant;
  std::string metric;
  int rank = 0;

  explicit Key(const std::string& text) {
    const size_t slash = text.rfind('/');
    benchmark = text.substr(0, slash);
    metric = text.substr(slash + 1);
    if (const size_t colon = benchmark.find(':'); colon != std::string::npos) {
      variant = benchmark.substr(colon + 1);
      benchmark.resize(colon);
    }
    static const Pattern suffix(":([0-9]{1,6})$");
    if (const auto match = suffix.find(metric)) {
      rank = static_cast<int>(match.integer(1));
      metric.resize(match.start);
    }
  }

  bool has(std::string_view part) const {
    return lower_case(metric).find(part) != std::string::npos;
  }
};

/// Gives the draft our names where the meaning is ours, and returns the figure under them.
std::optional<Figure> as_ours(const Key& key, double value, Draft& draft) {
  static const Pattern collective("^([a-z]+)_([0-9]{1,15})_(busbw|algbw|time)$");
  static const Pattern gemm("^(bf16_tc|fp16_tc|tf32_tc|fp32)(_flops)?$");
  const std::string metric = lower_case(key.metric);
  if (key.benchmark == "mem-bw" && (metric.starts_with("h2d") || metric.starts_with("d2h"))) {
    draft.benchmark = "transfer." + metric.substr(0, 3);
    draft.params.merge({{"devices", int64_t{1}}, {"mode", "standard"}, {"engine", "copy"}});
    if (key.variant.empty()) draft.params.set("memory", "pinned");
    return rate("bandwidth", value);
  }
  if (key.benchmark == "kernel-launch" && metric.starts_with("wall_")) {
    draft.benchmark = "kernel.launch";
    draft.params.set("path", "round_trip");
    return cost("time", value, "ms");
  }
  if (const auto match = key.benchmark == "gemm-flops" ? gemm.find(metric) : Pattern::Match{}) {
    draft.benchmark = "kernel.gemm";
    draft.params.set("dtype", match[1].substr(0, 4));
    return rate("throughput", value, "GFLOP/s");
  }
  const auto match = key.benchmark.ends_with("ccl-bw") ? collective.find(metric) : Pattern::Match{};
  if (!match || collective_named(match[1]).empty()) return std::nullopt;
  draft.benchmark = "collective." + collective_named(match[1]);
  draft.params.set("size", match.integer(2));
  draft.work.set("byte_convention", "nccl-tests, as run by SuperBench");
  if (match[3] == "time") return cost("time", value, "us");
  Figure figure = rate(match[3] == "busbw" ? "bus_bandwidth" : "algorithm_bandwidth", value);
  figure.resolution = 0.01;
  return figure;
}

/// The files give no units, so these follow from the names. An unknown one is left empty.
std::optional<Figure> by_its_name(const Key& key, double value) {
  const std::string& benchmark = key.benchmark;
  if (key.has("throughput")) return rate("throughput", value, "samples/s");
  if (benchmark == "gemm-flops")
    return key.has("int") ? rate("throughput", value / 1e3, "TOP/s")
                          : rate("throughput", value, "GFLOP/s");
  if (key.metric.starts_with("IB_")) return rate("bandwidth", value, "MB/s");
  if (key.has("_bw") ||
      (benchmark.ends_with("-bw") && !key.has("lat") && !key.has("time") && !key.has("correct")))
    return rate("bandwidth", value);
  if (benchmark == "cublas-function") return cost("time", value, "us");
  if (benchmark == "cudnn-function" || benchmark == "kernel-launch" ||
      benchmark.ends_with("matmul") || benchmark.ends_with("overlap") || key.has("steptime") ||
      key.has("step_time"))
    return cost("time", value, "ms");
  if (key.has("time") || key.has("_lat")) return cost("time", value, "");
  return key.has("flops") || key.has("iops") ? std::optional(rate("throughput", value, ""))
                                             : std::nullopt;
}

bool is_node(results::JsonView json) {
  return !json["schema"].exists() && std::ranges::any_of(json.members(), [](const auto& member) {
    return member.first.find('/') != std::string::npos && member.second.is_number();
  });
}

void add_node(const Log& log, int64_t line, results::JsonView node, Harvest& harvest) {
  std::map<std::string, size_t> position;
  std::set<std::string> unjudged;
  const std::string host = node["node"].text();
  for (const auto& [name, json] : node.members()) {
    if (name.find('/') == std::string::npos) continue;
    const Key key{std::string(name)};
    const std::string family = key.benchmark.substr(0, key.benchmark.find('/'));
    Draft draft{.tool = "SuperBench",
                .line = line,
                .benchmark = "superbench." + key.benchmark,
                .self = {.host = host, .device = key.rank},
                .work = {{"byte_convention", "as SuperBench reports it"}},
                .command = "sb exec -C superbench.enable=" + family};
    if (!key.variant.empty()) draft.params.set("variant", key.variant);
    std::optional<Figure> figure;
    if (key.metric == "return_code") {
      if (json.is_number() && json.number() == 0) continue;
      draft.fail(fmt::format("SuperBench reported the return code {}", json.dump()));
    } else if (json.is_number()) {
      figure = as_ours(key, json.number(), draft);
      if (!figure) {
        figure = by_its_name(key, json.number());
        if (figure) draft.params.set("test", key.metric);
      }
    }
    const auto [known, is_new] =
        position.try_emplace(fmt::format("{} {} {} {}", draft.benchmark, draft.params.canonical(),
                                         key.rank, name_of(draft.status)),
                             harvest.drafts.size());
    if (is_new) harvest.drafts.push_back(std::move(draft));
    Draft& kept = harvest.drafts[known->second];
    if (figure) {
      kept.self.figures.push_back(*figure);
    } else if (kept.status != Status::failed) {
      kept.outputs.set(key.metric, json.is_number() ? Value(json.number()) : Value(json.dump()));
      if (std::ranges::distance(kept.outputs) > limits::kFields)
        log.refuse(line, fmt::format("{} has more fields than the limit of {}", key.benchmark,
                                     limits::kFields));
      unjudged.insert(key.benchmark);
    }
  }
  if (!unjudged.empty())
    harvest.note(log, line,
                 "values that are not known to be speeds are kept under 'outputs' for " +
                     join({unjudged.begin(), unjudged.end()}, ", "));
}

}  // namespace

void harvest_superbench(const Log& log, Harvest& harvest) {
  const std::string_view whole = trim(log.contents);
  if (!whole.starts_with('{') && !whole.starts_with('[')) return;
  results::JsonParser parser;
  if (const results::JsonView root = parser.try_parse(whole); root.exists()) {
    for (const results::JsonView node : root.is_object() ? std::vector{root} : root.items()) {
      if (is_node(node)) add_node(log, log.lines.front().number, node, harvest);
    }
    return;
  }
  if (whole.starts_with('[')) return;
  const std::vector<std::string> lines = split(log.contents, '\n');
  // Unless it is an object on each line, it is one broken document, and this says where.
  if (!parser.try_parse(lines[std::min<size_t>(log.lines.front().number, lines.size()) - 1])
           .exists())
    parser.parse(log.contents, log.path);
  for (size_t i = 0; i < lines.size(); ++i) {
    if (lines[i].empty()) continue;
    const auto number = static_cast<int64_t>(i + 1);
    const results::JsonView node = parser.try_parse(lines[i]);
    if (is_node(node)) {
      add_node(log, number, node, harvest);
    } else if (!harvest.drafts.empty()) {
      harvest.unreadable(log, {.number = number}, "expected a node's results as one JSON object");
    } else {
      return;
    }
  }
}

}  // namespace accelbench::importers
