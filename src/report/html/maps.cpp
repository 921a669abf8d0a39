// Pictures of many values at once: the fleet, its links, and samples.

#include <fmt/core.h>

#include <algorithm>

#include "analysis/wording.hpp"
#include "core/statistics.hpp"
#include "core/units.hpp"
#include "report/html/charts.hpp"
#include "report/html/plot.hpp"
#include "report/markup.hpp"

namespace accelbench::report::html {
namespace {

using analysis::CaseResults;
using results::Figure;
using results::Result;

constexpr size_t kMostLinkMaps = 8;
constexpr size_t kMostEnds = 128;
constexpr size_t kMostLabelledEnds = 12;
constexpr size_t kMostNamedHosts = 128;
constexpr size_t kMostDistributions = 24;
constexpr size_t kFewestSamples = 8;
constexpr size_t kBins = 40;

struct LinkMap {
  std::string title;
  std::string unit;
  bool is_rate = true;
  std::map<std::pair<int, int>, std::vector<double>> launches;

  /// Each link's median, as a share of the typical link's speed.
  double speed(double value, double typical) const {
    return value <= 0 || typical <= 0 ? 0 : is_rate ? value / typical : typical / value;
  }
  std::vector<double> medians() const {
    std::vector<double> all;
    all.reserve(launches.size());
    for (const auto& link : launches) all.push_back(median(link.second));
    return all;
  }
  double slowest_speed() const {
    const std::vector<double> all = medians();
    return speed(is_rate ? std::ranges::min(all) : std::ranges::max(all), median(all));
  }
};

std::string draw(const LinkMap& map) {
  std::map<int, size_t> place;
  for (const auto& link : map.launches)
    place.insert({{link.first.first, 0}, {link.first.second, 0}});
  const size_t all_ends = place.size();
  while (place.size() > kMostEnds) place.erase(std::prev(place.end()));
  const double cell = std::min(56.0, 500 / static_cast<double>(place.size()));
  const double height = std::min(cell, 32.0);
  std::string svg;
  size_t next = 0;
  for (auto& [end, index] : place) {
    index = next++;
    const double middle = static_cast<double>(index) + 0.5;
    if (index % (1 + place.size() / 24) == 0)
      svg += fmt::format(
          "<text x={:.1f} y=14 text-anchor=middle>{}</text><text x=28 y={:.1f} "
          "text-anchor=end>{}</text>",
          36 + middle * cell, end, 26 + middle * height, end);
  }
  const double typical = median(map.medians());
  for (const auto& [ends, values] : map.launches) {
    if (!place.contains(ends.first) || !place.contains(ends.second)) continue;
    const double value = median(values);
    const double speed = map.speed(value, typical);
    const double x = 36 + static_cast<double>(place[ends.second]) * cell;
    const double y = 22 + static_cast<double>(place[ends.first]) * height;
    const std::string shown = analysis::format_value(value, map.unit, false);
    // Blue deepens with speed, and red with the shortfall.
    svg += fmt::format(
        "<rect class={} x={:.1f} y={:.1f} width={:.1f} height={:.1f} rx=2 fill-opacity={:.2f}>"
        "<title>{} to {}: {}</title></rect>",
        speed < 0.9 ? "slow" : "fast", x, y, cell * 0.96, height * 0.93,
        std::clamp(speed < 0.9 ? 1.15 - speed : 2 * speed - 1.7, 0.1, 0.7), ends.first, ends.second,
        xml_text(shown));
    if (place.size() <= kMostLabelledEnds)
      svg += fmt::format("<text class=ink x={:.1f} y={:.1f} text-anchor=middle>{}</text>",
                         x + cell * 0.48, y + height * 0.6,
                         xml_text(map.is_rate ? format_figure(value) : shown));
  }
  return card(
      map.title,
      fmt::format(
          "Rows send and columns receive. The typical link gives {}; red is over 10% slower.{}",
          analysis::format_value(typical, map.unit, false),
          all_ends > kMostEnds
              ? fmt::format(" The first {} of {} ends are drawn.", kMostEnds, all_ends)
              : ""),
      fmt::format(
          "<svg class=map viewBox=\"0 0 545 {:.0f}\" role=img aria-label=\"links\">{}</svg>",
          26 + height * static_cast<double>(place.size()), svg));
}

std::string histogram(const std::string& name, const std::vector<double>& samples) {
  const double least = std::ranges::min(samples);
  const double most = std::ranges::max(samples);
  const auto along = [&](double value) {
    return most > least ? (value - least) / (most - least) : 0.5;
  };
  std::vector<double> counts(kBins);
  for (const double sample : samples)
    ++counts[std::min(static_cast<size_t>(along(sample) * kBins), kBins - 1)];
  const double tallest = std::ranges::max(counts);
  std::string path;
  for (size_t bin = 0; bin < kBins; ++bin) {
    if (counts[bin] > 0)
      path +=
          fmt::format("M{} 44v-{:.1f}h5V44z", 6 * bin, std::max(40 * counts[bin] / tallest, 1.5));
  }
  return fmt::format(
      "<div><span>{}</span><b>median {} · p99 {}</b><svg viewBox=\"0 0 240 60\" role=img "
      "aria-label=histogram><path class=fast d=\"{}\"/><path class=grid d=\"M0 44.5H240\"/>"
      "<text y=57>{}</text><text x=120 y=57 text-anchor=middle>{} samples</text>"
      "<text x=240 y=57 text-anchor=end>{}</text></svg></div>\n",
      xml_text(name), format_seconds(median(samples)), format_seconds(quantile(samples, 0.99)),
      path, format_seconds(least), samples.size(), format_seconds(most));
}

}  // namespace

std::string fleet_map(const Document& document) {
  if (!document.diagnosis || document.diagnosis->devices < 8) return "";
  std::map<std::string_view, std::map<int, const char*>> shades;
  for (const Side& side : document.sides) {
    for (const results::Run* run : side.runs) {
      if (run->published) continue;
      for (const Result& result : run->results) {
        shades[result.self.host][result.self.device] = "ok";
        for (const results::Member& rank : result.ranks) shades[rank.host][rank.device] = "ok";
      }
    }
  }
  std::set<std::string_view> noted;
  for (const std::string& host : document.diagnosis->undecided_hosts) {
    for (auto& device : shades[host]) device.second = "open";
  }
  // The gravest come first, so they are painted last.
  const std::vector<analysis::Finding>& findings = document.diagnosis->findings;
  for (auto finding = findings.rbegin(); finding != findings.rend(); ++finding) {
    noted.insert(finding->host);
    for (auto& [device, shade] : shades[finding->host]) {
      if (finding->device.value_or(device) == device) shade = name_of(finding->severity).data();
    }
  }
  const bool named = shades.size() <= kMostNamedHosts;
  std::string markup = named ? "<div class=fleet>" : "<div class=\"fleet dense\">";
  for (const auto& [host, devices] : shades) {
    markup += fmt::format("<div title=\"{}\">", xml_text(host));
    if (named)
      markup += fmt::format("<span{}>{}</span>", noted.contains(host) ? " class=strong" : "",
                            xml_text(host));
    for (const auto& device : devices) markup += fmt::format("<i class={}></i>", device.second);
    markup += "</div>\n";
  }
  return card(
      "Every device", "A block for each host, and a square for each device in order.",
      markup +
          "</div><ul class=legend><li><i class=ok></i>no finding<li><i class=watch></i>watch"
          "<li><i class=fail></i>fail<li><i class=open></i>undecided</ul>",
      true);
}

std::string link_maps(const Document& document) {
  std::map<std::string, LinkMap> by_title;
  for (const Side& side : document.sides) {
    for (const CaseResults& cases : side.cases) {
      for (const Result* result : cases.results) {
        if (result->links.empty()) continue;
        LinkMap& map =
            by_title[on_side(document, side, cases.work.title() + " on " + result->self.host)];
        for (const results::Link& link : result->links) {
          const Figure* figure = results::headline_of(link.figures);
          if (figure == nullptr) continue;
          map.unit = figure->unit;
          map.is_rate = figure->is_rate();
          map.launches[{link.from, link.to}].push_back(figure->value);
        }
      }
    }
  }
  std::multimap<double, const LinkMap*> slowest_first;
  for (auto& [title, map] : by_title) {
    map.title = title;
    if (!map.launches.empty()) slowest_first.emplace(map.slowest_speed(), &map);
  }
  std::string cards;
  size_t drawn = 0;
  for (const auto& entry : slowest_first) {
    if (drawn++ < kMostLinkMaps) cards += draw(*entry.second);
  }
  if (drawn > kMostLinkMaps)
    cards += fmt::format("<p class=\"wide dim\">These are the {} of {} with the slowest links.</p>",
                         kMostLinkMaps, drawn);
  return cards;
}

std::string distributions(const Document& document) {
  // The cases in which someone waits for one call come first.
  std::multimap<bool, std::pair<std::string, std::vector<double>>> pools;
  for (const Side& side : document.sides) {
    for (const CaseResults& cases : side.cases) {
      std::vector<double> samples;
      for (const Result* result : cases.results)
        samples.insert(samples.end(), result->samples.begin(), result->samples.end());
      std::erase_if(samples, [](double sample) { return sample <= 0 || sample > 1e9; });
      const std::string& name = cases.work.benchmark;
      const bool is_latency =
          name.starts_with("pi0.") || name.starts_with("ep.") || name == "kernel.launch";
      if (samples.size() >= kFewestSamples)
        pools.emplace(!is_latency,
                      std::pair{on_side(document, side, cases.work.title()), std::move(samples)});
    }
  }
  std::string markup;
  size_t drawn = 0;
  for (const auto& pool : pools) {
    if (drawn++ < kMostDistributions) markup += histogram(pool.second.first, pool.second.second);
  }
  if (markup.empty()) return "";
  return card("Time for one call",
              "The samples of devices and launches together; in a very large run, of the first." +
                  (drawn > kMostDistributions
                       ? fmt::format(" {} of {} cases are drawn.", kMostDistributions, drawn)
                       : ""),
              "<div class=multiples>" + markup + "</div>", true);
}

}  // namespace accelbench::report::html
