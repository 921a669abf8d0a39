#include "plan/suite.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "core/error.hpp"
#include "core/text.hpp"
#include "formats/limits.hpp"
#include "formats/text_file.hpp"
#include "formats/yaml.hpp"
#include "os/environment.hpp"

namespace accelbench {
namespace {

/// A value, and the key to blame when the value has no place of its own.
struct Item {
  YAML::Node key;
  YAML::Node value;

  const YAML::Node& place() const { return value.IsNull() ? key : value; }
};
using Mapping = std::map<std::string, Item>;

class SuiteReader : YamlReader {
 public:
  using YamlReader::YamlReader;

  Suite read(const std::string& text) {
    const YAML::Node root = parse_yaml(text, path_, "suite");
    if (!root.IsMap()) refuse(root, "a suite is a mapping with a 'benchmarks' list");
    if (is_microbenchmarks_file(root)) {
      Suite translated = read_microbenchmarks_file(root, path_);
      // That tool has these settings in its code, and this suite reproduces it.
      const std::string shipped = install::suites_folder() + "/pcie-single-vm.yaml";
      const YAML::Node settings =
          parse_yaml(read_text(shipped, limits::kYamlBytes), shipped, "suite")["libtpu"];
      translated.libtpu = libtpu_settings({settings, settings});
      return translated;
    }
    const Mapping keys =
        mapping(root, "suite key", {"name", "description", "benchmarks", "stages", "libtpu"});
    Suite suite{.name = std::filesystem::path(path_).stem()};
    if (keys.contains("name")) suite.name = scalar(keys.at("name"));
    if (keys.contains("description") && !keys.at("description").value.IsNull())
      suite.description = scalar(keys.at("description"));
    if (keys.contains("libtpu")) suite.libtpu = libtpu_settings(keys.at("libtpu"));
    if (keys.contains("stages")) {
      if (keys.contains("benchmarks"))
        refuse(root, "a suite has 'benchmarks' or 'stages', not both");
      if (keys.contains("libtpu")) refuse(root, "a suite with 'stages' cannot have 'libtpu'");
      add_stages(keys.at("stages"), suite);
    } else {
      if (!keys.contains("benchmarks")) refuse(root, "the suite has no 'benchmarks' list");
      add_entries(keys.at("benchmarks"), suite);
    }
    return suite;
  }

 private:
  Fields libtpu_settings(const Item& given) const {
    if (!given.value.IsMap()) refuse(given.place(), "'libtpu' must map variables to values");
    Fields settings;
    for (const auto& [name, item] : mapping(given.value, "libtpu variable",
                                            {kLibtpuVariables.begin(), kLibtpuVariables.end()}))
      settings.set(name, scalar(item));
    return settings;
  }

  void add_entries(const Item& list, Suite& suite) {
    if (!list.value.IsSequence() || list.value.size() == 0)
      refuse(list.key, fmt::format("'{}' must be a list of at least one entry", list.key.Scalar()));
    for (const YAML::Node& node : list.value) suite.entries.push_back(entry(node));
  }

  /// Here they are only checked, and listed together. `cluster/` runs them.
  void add_stages(const Item& stages, Suite& suite) {
    if (!stages.value.IsMap()) refuse(stages.place(), "'stages' must map each stage to a list");
    const Mapping lists =
        mapping(stages.value, "stage", {"node", "devices", "links", "fabric", "pairs", "cluster"});
    if (!lists.contains("node")) refuse(stages.key, "the stages must include 'node'");
    for (const auto& list : lists) add_entries(list.second, suite);
  }

  Mapping mapping(const YAML::Node& node, const std::string& what,
                  const std::vector<std::string>& valid) const {
    Mapping items;
    for (const auto& pair : node) {
      const std::string& key = pair.first.Scalar();
      if (std::ranges::find(valid, key) == valid.end())
        refuse(pair.first, unknown_word(what, key, valid));
      items.emplace(key, Item{pair.first, pair.second});
    }
    return items;
  }

  std::string scalar(const Item& item) const {
    if (!item.value.IsScalar())
      refuse(item.place(), fmt::format("'{}' needs a single value", item.key.Scalar()));
    return std::string(trim(item.value.Scalar()));
  }

  Value value(const Parameter& parameter, const Item& item) const {
    const std::string text = scalar(item);
    return at_place(place_of(item.value), [&] { return parameter.parse(text); });
  }

  Entry entry(const YAML::Node& node) {
    Entry entry{.place = place_of(node)};
    if (!node.IsScalar() && !node.IsMap())
      refuse(node, "an entry is a benchmark's name, or a mapping with 'name' and 'params'");
    const Mapping keys = node.IsMap()
                             ? mapping(node, "entry key", {"name", "params", "optional", "only"})
                             : Mapping{{"name", {node, node}}};
    if (!keys.contains("name")) refuse(node, "the entry has no 'name'");
    const std::string name = scalar(keys.at("name"));
    entry.benchmark = at_place(place_of(keys.at("name").value),
                               [&] { return &benchmark_named(lower_case(name)); });
    if (keys.contains("optional"))
      entry.optional = std::get<bool>(value(flag_parameter("optional", ""), keys.at("optional")));
    if (keys.contains("only")) {
      const Value kind =
          value(choice_parameter("only", {"cpu", "accelerator"}, ""), keys.at("only"));
      entry.only = to_text(kind) == "cpu" ? Entry::Only::cpu : Entry::Only::accelerator;
    }
    if (keys.contains("params")) read_sweep(keys.at("params").value, entry);
    return entry;
  }

  void read_sweep(const YAML::Node& params, Entry& entry) {
    if (!params.IsMap() && !params.IsNull())
      refuse(params, "'params' must map parameters to values");
    const Benchmark& benchmark = *entry.benchmark;
    for (const auto& [name, item] :
         mapping(params, benchmark.name + " parameter", benchmark.parameter_names())) {
      const Parameter& parameter = *benchmark.parameter(name);
      std::vector<Value>& values = entry.sweep[name];
      for (const YAML::Node& each :
           item.value.IsNull() ? std::vector{item.value} : items_of(item.value))
        add_values(parameter, {item.key, each}, values);
      if (values.empty()) refuse(item.key, fmt::format("'{}' has no values", name));
    }
  }

  void add_values(const Parameter& parameter, const Item& item, std::vector<Value>& values) {
    if (item.value.IsMap()) return add_range(parameter, item.value, values);
    add(value(parameter, item), item.value, values);
  }

  void add(Value value, const YAML::Node& node, std::vector<Value>& values) {
    if (std::ssize(values) == limits::kCases)
      refuse(node, fmt::format("too many values: a run has at most {} cases", limits::kCases));
    count_values(node, 1);
    values.push_back(std::move(value));
  }

  void add_range(const Parameter& parameter, const YAML::Node& node, std::vector<Value>& values) {
    if (!parameter.is_numeric())
      refuse(node, fmt::format("'{}' is not a number, so it takes a value or a list ({})",
                               parameter.name, parameter.range()));
    const Mapping keys = mapping(node, "range key", {"from", "to", "times", "step"});
    if (!keys.contains("from") || !keys.contains("to") ||
        keys.contains("times") == keys.contains("step")) {
      refuse(node, "a range has 'from', 'to', and either 'times' or 'step'");
    }
    const auto quantity = [&](const char* key) {
      const std::string text = scalar(keys.at(key));
      return at_place(place_of(keys.at(key).value), [&] {
        return key == std::string_view("times") ? parse_number(text)
                                                : parameter.parse_quantity(text);
      });
    };
    const double from = quantity("from");
    const double to = quantity("to");
    const double times = keys.contains("times") ? quantity("times") : 1;
    const double step = keys.contains("step") ? quantity("step") : 0;
    if (from > to) refuse(node, "the range is empty: 'from' is above 'to'");
    if (times < 1 || from * times + step <= from)
      refuse(node,
             "the range never ends: it needs 'times' above 1 from above 0, or 'step' above 0");

    constexpr double kRoundingSlack = 1 + 1e-12;
    const bool whole = parameter.is_whole();
    double next = from;
    while (next <= to * kRoundingSlack || next <= to) {
      const std::string text = whole ? fmt::format("{:.0f}", next) : fmt::format("{:.12g}", next);
      add(at_place(place_of(node), [&] { return parameter.parse(text); }), node, values);
      next = next * times + step;
    }
  }
};

}  // namespace

Suite parse_suite(const std::string& text, const std::string& path) {
  return SuiteReader(path).read(text);
}

Suite load_suite(const std::string& path) {
  return parse_suite(read_text(path, limits::kYamlBytes), path);
}

std::map<std::string, std::string> shipped_suites() {
  std::map<std::string, std::string> suites;
  std::error_code missing;
  for (const auto& file : std::filesystem::directory_iterator(install::suites_folder(), missing)) {
    if (file.path().extension() == ".yaml") suites[file.path().stem()] = file.path();
  }
  return suites;
}

}  // namespace accelbench
