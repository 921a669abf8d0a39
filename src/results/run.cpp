#include "results/run.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "core/units.hpp"

namespace accelbench::results {
namespace {

struct Conversion {
  std::string_view from;
  std::string_view to;
  double factor;
};

// Letter case matters: Gb/s is an eighth of GB/s.
constexpr Conversion kConversions[] = {{"ms", "s", 1e-3},
                                       {"us", "s", 1e-6},
                                       {"µs", "s", 1e-6},
                                       {"μs", "s", 1e-6},
                                       {"ns", "s", 1e-9},
                                       {"min", "s", 60},
                                       {"B/s", "GB/s", 1e-9},
                                       {"kB/s", "GB/s", 1e-6},
                                       {"MB/s", "GB/s", 1e-3},
                                       {"TB/s", "GB/s", 1e3},
                                       {"KiB/s", "GB/s", 0x1p10 / 1e9},
                                       {"MiB/s", "GB/s", 0x1p20 / 1e9},
                                       {"GiB/s", "GB/s", 0x1p30 / 1e9},
                                       {"TiB/s", "GB/s", 0x1p40 / 1e9},
                                       {"Gb/s", "GB/s", 0.125},
                                       {"Gbit/s", "GB/s", 0.125},
                                       {"FLOP/s", "TFLOP/s", 1e-12},
                                       {"GFLOP/s", "TFLOP/s", 1e-3},
                                       {"GFLOPS", "TFLOP/s", 1e-3},
                                       {"TFLOPS", "TFLOP/s", 1},
                                       {"PFLOP/s", "TFLOP/s", 1e3},
                                       {"B", "GiB", 0x1p-30},
                                       {"MiB", "GiB", 0x1p-10},
                                       {"MB", "GiB", 1e6 / 0x1p30},
                                       {"GB", "GiB", 1e9 / 0x1p30},
                                       {"mJ", "J", 1e-3},
                                       {"kJ", "J", 1e3},
                                       {"kHz", "Hz", 1e3}};

}  // namespace

Figure in_standard_unit(Figure figure) {
  for (const Conversion& conversion : kConversions) {
    if (conversion.from != figure.unit) continue;
    figure.value *= conversion.factor;
    figure.resolution *= conversion.factor;
    figure.unit = conversion.to;
    break;
  }
  return figure;
}

const Figure* find_figure(const std::vector<Figure>& figures, std::string_view name) {
  const auto found = std::ranges::find(figures, name, &Figure::name);
  return found == figures.end() ? nullptr : &*found;
}

const Figure* headline_of(const std::vector<Figure>& figures) {
  const Figure* bus = find_figure(figures, "bus_bandwidth");
  if (bus != nullptr && bus->is_precise()) return bus;
  for (const Figure& figure : figures) {
    if (figure.is_rate() && figure.is_precise()) return &figure;
  }
  return figures.empty() ? nullptr : &figures.front();
}

std::optional<double> number_in(const Fields& fields, std::string_view name) {
  const Value* value = fields.find(name);
  if (const auto* whole = std::get_if<int64_t>(value)) return static_cast<double>(*whole);
  if (const auto* real = std::get_if<double>(value)) return *real;
  return std::nullopt;
}

std::string text_in(const Fields& fields, std::string_view name) {
  const Value* value = fields.find(name);
  return value == nullptr ? "" : to_text(*value);
}

Case Case::of(std::string benchmark, Fields params, std::string label) {
  if (label.empty()) {
    std::vector<std::string> shown;
    for (const auto& [name, value] : params) {
      const auto* bytes = name == "size" ? std::get_if<int64_t>(&value) : nullptr;
      shown.push_back(name + "=" + (bytes != nullptr ? format_size(*bytes) : to_text(value)));
    }
    label = join(shown, " ");
  }
  std::string key = benchmark + " " + params.canonical();
  return {std::move(benchmark), std::move(params), std::move(label), std::move(key)};
}

bool Case::agrees_with(const Case& other) const {
  return benchmark == other.benchmark &&
         std::ranges::all_of(params, [&](const Fields::Entry& mine) {
           const Value* theirs = other.params.find(mine.first);
           return theirs == nullptr || *theirs == mine.second ||
                  to_text(*theirs) == to_text(mine.second);
         });
}

bool Result::links_join_ranks() const {
  return !ranks.empty() &&
         (work->params.find("ranks") != nullptr ||
          std::ranges::count(ranks, self.host, &Member::host) < std::ssize(ranks));
}

const Host& Run::host(const std::string& host_name) const {
  static const Host undescribed;
  const auto found = hosts.find(host_name);
  return found == hosts.end() ? undescribed : found->second;
}

const Fields& Run::device_of(const Member& member) const {
  static const Fields undescribed;
  const std::map<int, Fields>& devices = host(member.host).devices;
  const auto found = devices.find(member.device);
  return found == devices.end() ? undescribed : found->second;
}

}  // namespace accelbench::results
