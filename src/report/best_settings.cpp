#include <fmt/core.h>

#include <map>

#include "core/units.hpp"
#include "report/case_summary.hpp"
#include "report/terminal.hpp"

namespace accelbench::report {
namespace {

struct Way {
  const Record* record;
  Metric bandwidth;
};

/// The parameters that say how to move the bytes, rather than which.
std::string settings_of(const Record& record) {
  std::string text;
  for (const char* name : {"memory", "mode", "engine", "numa"}) {
    if (const Value* value = record.params.find(name))
      text += fmt::format("{}{}={}", text.empty() ? "" : " ", name, to_text(*value));
  }
  const Json choice = record.rest.value("implementation", Json::object());
  if (choice.contains("chunk_size")) {
    text += fmt::format(" ({} chunks, {} threads)", format_size(choice["chunk_size"]),
                        dump(choice["threads"]));
  }
  return text;
}

const Way* fastest(const std::vector<Way>& ways, bool pageable_only) {
  const Way* best = nullptr;
  for (const Way& way : ways) {
    if (pageable_only && !way.record->params.is("memory", "pageable")) continue;
    if (best == nullptr || way.bandwidth.value > best->bandwidth.value) best = &way;
  }
  return best;
}

}  // namespace

std::string render_best_settings(const std::vector<Record>& records, const Style& style) {
  // Only ways of moving the same bytes to the same devices compete.
  using Contest = std::tuple<std::string, int64_t, int>;  // benchmark, device count, first device
  std::map<Contest, std::map<int64_t, std::vector<Way>>> ways_by_size;
  for (const CaseSummary& summary : summarise(records)) {
    const Record& record = summary.worst();
    const auto* size = std::get_if<int64_t>(record.params.find("size"));
    const auto* devices = std::get_if<int64_t>(record.params.find("devices"));
    const std::optional<Metric> bandwidth = summary.median_of("bandwidth");
    if (!record.benchmark.starts_with("transfer.") || record.status != Status::passed || !size ||
        !devices || !bandwidth || record.host != records.front().host)
      continue;
    ways_by_size[{record.benchmark, *devices, record.device_index}][*size].push_back(
        {&record, *bandwidth});
  }

  Table table({{}, {}, {"", Table::Align::right}, {}});
  for (auto& [contest, by_size] : ways_by_size) {
    std::erase_if(by_size, [](const auto& entry) { return entry.second.size() < 2; });
    if (by_size.empty()) continue;
    const auto& [benchmark, devices, device] = contest;
    const auto& [size, ways] = *by_size.rbegin();
    const std::string work = format_size(size) + (devices > 1 ? fmt::format(", {} devices", devices)
                                                              : fmt::format(", device {}", device));
    const Way* best = fastest(ways, false);
    table.add({benchmark, work, format_metric(best->bandwidth, true), settings_of(*best->record)});
    if (const Way* pageable = fastest(ways, true); pageable != nullptr && pageable != best) {
      table.add({"", "  if pageable", format_metric(pageable->bandwidth, true),
                 settings_of(*pageable->record)});
    }
  }
  const std::string rows = table.render(style, "  ");
  return rows.empty()
             ? ""
             : "\n" + style.paint("Best settings for this host", Colour::bold) + "\n" + rows;
}

}  // namespace accelbench::report
