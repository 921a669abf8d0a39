#include "analysis/expectations.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "core/error.hpp"
#include "core/text.hpp"
#include "formats/limits.hpp"
#include "formats/text_file.hpp"
#include "formats/yaml.hpp"
#include "os/environment.hpp"

namespace accelbench::analysis {
namespace {

constexpr const char* kThroughPjrt = "through_pjrt";
// A 200 Gb/s NIC carries about 24 GB/s of payload.
constexpr double kPayloadShare = 0.96;
// An all-to-all's many flows fill a NIC less well than a ring does.
constexpr double kAllToAllShare = 0.8;

class ProfileReader {
 public:
  ProfileReader(std::string path, bool is_site) : path_(std::move(path)), is_site_(is_site) {}

  void read_into(const std::string& yaml, std::map<std::string, ModelProfile>& profiles,
                 SiteProfile& site) {
    const YAML::Node root = parse_yaml(yaml, path_, "profile");
    if (root.IsMap() && root["schema"] && text(root["schema"]) != "1")
      refuse(root["schema"], fmt::format("schema version {} is not one that this accelbench reads "
                                         "(it reads 1)",
                                         text(root["schema"])));
    require_keys(root, "profile", {"schema", "sources", "models"}, {"models"});
    if (root["sources"] && !root["sources"].IsMap()) refuse(root["sources"], "expected a mapping");
    for (const auto& source : root["sources"]) sources_[text(source.first)] = text(source.second);
    for (const YAML::Node& model : list(root["models"])) {
      require_keys(model, "model",
                   {"names", "reason", "pcie_generation", "pcie_width", "peer_links",
                    "power_limit_w", "network", "nics", "devices", "driver", "figures"},
                   {"names"});
      if (is_site_ && !model["reason"]) refuse(model, "an override needs a 'reason'");
      const std::string reason = is_site_ ? text(model["reason"]) : "";
      std::vector<std::string> names;
      // Each name gets a copy of the figures.
      copied_figures_ += std::ssize(list(model["names"])) * std::ssize(list(model["figures"]));
      if (copied_figures_ > limits::kProfileFigures)
        refuse(model,
               fmt::format("names times figures passes the limit of {}", limits::kProfileFigures));
      for (const YAML::Node& name : list(model["names"])) {
        names.push_back(text(name));
        apply(model, reason, profiles[lower_case(names.back())]);
      }
      if (!is_site_) continue;
      site.models.insert(site.models.end(), names.begin(), names.end());
      for (const YAML::Node& figure : list(model["figures"]))
        site.figures.emplace_back(expectation(figure, reason)).models = names;
      site.overrides.push_back(fmt::format("{} overrides {} for {}: {}", path_, changed_keys(model),
                                           join(names, ", "), reason));
    }
  }

 private:
  [[noreturn]] void refuse(const YAML::Node& node, const std::string& problem) const {
    throw UsageError(place_in(path_, node.Mark()) + ": " + problem);
  }

  void require_keys(const YAML::Node& node, const std::string& what,
                    const std::vector<std::string>& valid,
                    const std::vector<std::string>& required) const {
    if (!node.IsMap())
      refuse(node, fmt::format("a {} is a mapping with '{}'", what, join(required, "' and '")));
    for (const auto& pair : node) {
      if (std::ranges::find(valid, pair.first.Scalar()) == valid.end())
        refuse(pair.first, unknown_word(what + " key", pair.first.Scalar(), valid));
    }
    for (const std::string& key : required) {
      if (!node[key]) refuse(node, fmt::format("the {} has no '{}'", what, key));
    }
  }

  /// A key with no value stays, as one item, so that it is refused rather than passed over.
  static std::vector<YAML::Node> list(const YAML::Node& node) {
    return node && node.IsNull() ? std::vector{node} : items_of(node);
  }

  static std::string changed_keys(const YAML::Node& model) {
    std::vector<std::string> keys;
    for (const auto& pair : model) {
      const std::string& key = pair.first.Scalar();
      if (key != "names" && key != "reason")
        keys.push_back(pair.second.IsScalar() ? key + "=" + std::string(trim(pair.second.Scalar()))
                                              : key);
    }
    return join(keys, ", ");
  }

  std::string text(const YAML::Node& node) const {
    if (!node.IsScalar() || trim(node.Scalar()).empty()) refuse(node, "expected a single value");
    return std::string(trim(node.Scalar()));
  }

  /// A number above zero, which may be written as a size.
  double number(const YAML::Node& node) const {
    const std::string given = text(node);
    const double value = at_place(place_in(path_, node.Mark()), [&] {
      return lower_case(given).ends_with('b') ? static_cast<double>(parse_size(given))
                                              : parse_number(given);
    });
    if (value <= 0) refuse(node, "'" + given + "' must be above 0");
    return value;
  }

  void apply(const YAML::Node& model, const std::string& reason, ModelProfile& profile) const {
    if (model["pcie_generation"]) profile.pcie_generation = number(model["pcie_generation"]);
    if (model["pcie_width"]) profile.pcie_width = number(model["pcie_width"]);
    if (model["peer_links"]) profile.peer_links = number(model["peer_links"]);
    if (model["power_limit_w"]) profile.power_limit_w = number(model["power_limit_w"]);
    if (model["devices"]) profile.devices = number(model["devices"]);
    if (model["driver"]) profile.driver = text(model["driver"]);
    profile.site_states_link |= is_site_ && (model["pcie_generation"] || model["pcie_width"]);
    if (model["network"]) {
      profile.network = lower_case(text(model["network"]));
      if (profile.network != "rdma" && profile.network != "sockets")
        refuse(model["network"], unknown_word("network", profile.network, {"rdma", "sockets"}));
    }
    std::vector<Expectation> figures;
    for (const YAML::Node& figure : list(model["figures"]))
      figures.push_back(expectation(figure, reason));
    if (model["nics"]) {
      std::ranges::move(from_nics(model["nics"]), std::back_inserter(figures));
      profile.nics = number(model["nics"]["count"]);
      profile.nic_gbps = number(model["nics"]["gbps"]);
    }
    profile.figures.insert(profile.figures.begin(), figures.begin(), figures.end());
  }

  Expectation expectation(const YAML::Node& node, const std::string& reason) const {
    require_keys(node, "figure",
                 {"benchmark", "metric", "where", "at_least", "expected", "limit", "source"},
                 {"benchmark", "metric"});
    if (!node["expected"] && !node["limit"]) refuse(node, "a figure needs 'expected' or 'limit'");
    if (!is_site_ && !node["source"]) refuse(node, "a shipped figure needs a 'source'");
    Expectation made{.benchmark = text(node["benchmark"]),
                     .metric = text(node["metric"]),
                     .expected = node["expected"] ? number(node["expected"]) : 0,
                     .limit = node["limit"] ? number(node["limit"]) : 0,
                     .basis = node["source"] ? text(node["source"]) : reason,
                     .place = place_in(path_, node.Mark()),
                     .is_sites = is_site_};
    if (sources_.contains(made.basis)) made.basis = sources_.at(made.basis);
    // The shipped figures come from the vendors' runtimes. A healthy card is slower under PJRT.
    if (!is_site_) made.where[kThroughPjrt] = {to_text(false)};
    for (const char* key : {"where", "at_least"}) {
      if (node[key] && !node[key].IsMap())
        refuse(node[key], fmt::format("'{}' must map parameters to values", key));
    }
    for (const auto& pair : node["where"]) {
      const std::string name = text(pair.first);
      for (const YAML::Node& value : list(pair.second))
        made.where[name].push_back(name == "size" ? fmt::format("{:.0f}", number(value))
                                                  : lower_case(text(value)));
    }
    for (const auto& pair : node["at_least"]) made.at_least[text(pair.first)] = number(pair.second);
    return made;
  }

  std::vector<Expectation> from_nics(const YAML::Node& node) const {
    require_keys(node, "nics entry", {"count", "gbps"}, {"count", "gbps"});
    const double count = number(node["count"]);
    const double rate = number(node["gbps"]);
    const Expectation all_reduce{
        .benchmark = "collective.all_reduce",
        .metric = "bus_bandwidth",
        .at_least = {{"hosts", 2}, {"size", kGiB}},
        .expected = count * rate / 8 * kPayloadShare,
        .basis = fmt::format("{} NICs x {} Gb/s / 8 x {} payload", count, rate, kPayloadShare),
        .is_sites = true,
        .is_of_nics = true};
    // Between two hosts no switch is congested, and every byte for the other crosses a NIC.
    Expectation all_to_all = all_reduce;
    all_to_all.benchmark = "collective.all_to_all";
    all_to_all.where["hosts"] = {"2"};
    all_to_all.expected *= kAllToAllShare;
    all_to_all.basis += fmt::format(" x {}, for a rank's share", kAllToAllShare);
    return {all_reduce, all_to_all};
  }

  std::string path_;
  bool is_site_;
  int64_t copied_figures_ = 0;
  std::map<std::string, std::string> sources_;
};

Fields attributes_of(const Record& record) {
  Fields attributes = record.work->params;
  attributes.merge(record.work->implied);
  attributes.set(kThroughPjrt, record.backend == "pjrt");
  if (!record.ranks.empty()) {
    // An imported log may list several communicators, or only some ranks of one.
    if (record.command.empty() || attributes.find("ranks") == nullptr)
      attributes.set("ranks", std::ssize(record.ranks));
    attributes.set("hosts", std::ssize(hosts_of(record)));
  } else if (attributes.find("hosts") == nullptr) {
    attributes.set("hosts", int64_t{1});
  }
  return attributes;
}

bool fits(const Expectation& expectation, const Fields& attributes) {
  for (const auto& [name, values] : expectation.where) {
    const Value* value = attributes.find(name);
    if (value != nullptr && std::ranges::find(values, lower_case(to_text(*value))) == values.end())
      return false;
  }
  return std::ranges::all_of(expectation.at_least, [&](const auto& least) {
    return results::number_in(attributes, least.first).value_or(least.second) >= least.second;
  });
}

}  // namespace

double Expectation::scale_for(const Record& record) const {
  if (!is_of_nics || record.work->traits.is_all_reduce || record.ranks.size() < 2) return 1;
  // Each of a host's n/2 ranks sends half of its bytes across, and the bus factor is (n - 1)/n.
  const auto ranks = static_cast<double>(record.ranks.size());
  return 4 * (ranks - 1) / (ranks * ranks);
}

std::string Expectation::scale() const {
  for (const std::string unit : {"hosts", "ranks"}) {
    if (where.contains(unit) && where.at(unit) != std::vector<std::string>{"1"})
      return join(where.at(unit), " or ") + " " + unit;
    if (at_least.contains(unit)) return fmt::format("at least {} {}", at_least.at(unit), unit);
  }
  return "";
}

const Expectation* ModelProfile::find(const Record& record, const std::string& metric) const {
  for (const Expectation& each : figures) {
    if (same_letters(each.benchmark, record.work->benchmark) && same_letters(each.metric, metric) &&
        fits(each, attributes_of(record)))
      return &each;
  }
  return nullptr;
}

Expectations Expectations::load(const std::string& profile_path) {
  std::error_code unreadable;
  if (std::filesystem::is_directory(profile_path, unreadable)) {
    const Run run = results::load_run(profile_path);
    if (run.profile_path.empty())
      throw UsageError(fmt::format("the run in {} was given no profile", profile_path));
    return kept_by(run);
  }
  return of_profile(profile_path,
                    profile_path.empty() ? "" : read_text(profile_path, limits::kYamlBytes));
}

Expectations Expectations::kept_by(const Run& run) {
  Expectations kept = of_profile(run.profile_path, run.profile);
  const std::filesystem::path path = std::filesystem::absolute(run.path);
  kept.site_.source = path.filename() == "results.jsonl" ? path.parent_path() : path;
  return kept;
}

Expectations Expectations::of_profile(const std::string& path, const std::string& text) {
  Expectations loaded;
  const std::string shipped = install::data_file("expectations.yaml");
  ProfileReader(shipped, false)
      .read_into(read_text(shipped, limits::kYamlBytes), loaded.by_name_, loaded.site_);
  loaded.site_.path = path;
  loaded.site_.text = text;
  if (!path.empty()) loaded.site_.source = std::filesystem::absolute(path);
  if (!path.empty()) ProfileReader(path, true).read_into(text, loaded.by_name_, loaded.site_);
  return loaded;
}

const ModelProfile& Expectations::of(const Member& member) const {
  static const ModelProfile nothing;
  const auto found = by_name_.find(lower_case(member.model));
  return member.partition || found == by_name_.end() ? nothing : found->second;
}

std::vector<std::string> hosts_of(const Record& record) {
  std::set<std::string> hosts{record.self.host};
  for (const Member& rank : record.ranks) hosts.insert(rank.host);
  return {hosts.begin(), hosts.end()};
}

}  // namespace accelbench::analysis
