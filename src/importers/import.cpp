#include "importers/import.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "core/error.hpp"
#include "core/install.hpp"
#include "core/text.hpp"
#include "importers/draft_record.hpp"
#include "results/run_folder.hpp"

namespace accelbench::importers {
namespace {

void fill_gaps(const ImportOptions& options, const std::string& path, Draft& draft) {
  std::string host = options.host.empty() ? "unknown" : options.host;
  if (const size_t mark = host.find("{file}"); mark != std::string::npos)
    host.replace(mark, 6, std::filesystem::path(path).stem());
  const auto fill = [&](Member& member) {
    if (member.host.empty()) member.host = host;
    if (member.model.empty()) member.model = options.device.empty() ? "unknown" : options.device;
  };
  fill(draft.self);
  std::ranges::for_each(draft.ranks, fill);
  for (const auto& [name, value] : options.params) {
    if (draft.params.find(name) == nullptr) draft.params.set(name, value);
  }
}

Json manifest_of(const ImportOptions& options, const std::map<std::string, Fields>& libraries_of) {
  Json hosts = Json::array();
  for (const auto& [host, libraries] : libraries_of) {
    Json versions = Json::array();
    for (const auto& [name, version] : libraries)
      versions.push_back({{"name", name}, {"version", to_text(version)}});
    hosts.push_back({{"name", host}, {"libraries", std::move(versions)}});
  }
  return {{"schema", kSchemaVersion},
          {"imported_by", install::version()},
          {"command", options.command},
          {"hosts", std::move(hosts)}};
}

}  // namespace

Imported import_files(const ImportOptions& options) {
  const std::string collective = collective_named(options.collective);
  if (collective.empty() && !options.collective.empty())
    throw UsageError("--collective: " +
                     unknown_word("collective", options.collective,
                                  {"all_reduce", "all_gather", "reduce_scatter", "all_to_all",
                                   "broadcast", "send_recv", "scatter", "gather", "reduce"}));
  RunFolder::require_unused(options.out);

  Imported imported;
  std::vector<Record> records;
  std::map<std::string, int> launches;
  std::map<std::string, Fields> libraries_of;
  std::set<std::filesystem::path> seen;
  for (const std::string& path : options.files) {
    std::error_code unreadable;
    // Read twice, a file would pass for two launches with no noise between them.
    const std::filesystem::path real = std::filesystem::canonical(path, unreadable);
    if (!unreadable && !seen.insert(real).second) throw UsageError(path + " is given twice");
    Harvest harvest = harvest_of(Log::read(path), collective);
    std::set<std::string> tools;
    for (Draft& draft : harvest.drafts) {
      fill_gaps(options, path, draft);
      Record& record = records.emplace_back(record_of(draft, path));
      record.launch =
          launches[fmt::format("{} {} {} {}", record.benchmark, record.params.canonical(),
                               record.host, record.device_index)]++;
      libraries_of[record.host].merge(draft.libraries);
      for (const Member& rank : draft.ranks) libraries_of[rank.host].merge(draft.libraries);
      tools.insert(draft.tool);
    }
    const auto failed = std::ranges::count(harvest.drafts, Status::failed, &Draft::status);
    imported.summaries.push_back(fmt::format("{}: {} record{} of {}{}", path, harvest.drafts.size(),
                                             harvest.drafts.size() > 1 ? "s" : "",
                                             join({tools.begin(), tools.end()}, " and "),
                                             failed > 0 ? fmt::format(", {} failed", failed) : ""));
    imported.notes.insert(imported.notes.end(), harvest.notes.begin(), harvest.notes.end());
    imported.torn |= harvest.torn;
  }

  RunFolder::create_whole(options.out, manifest_of(options, libraries_of), records);
  return imported;
}

}  // namespace accelbench::importers
