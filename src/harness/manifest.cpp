#include "harness/manifest.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "core/date.hpp"
#include "core/error.hpp"
#include "core/install.hpp"
#include "core/text.hpp"

namespace accelbench {
namespace {

template <typename Read>
auto from_manifest(const std::string& folder, Read read) {
  try {
    return read();
  } catch (const Json::exception& error) {
    throw UsageError(fmt::format("{}/run.json does not describe a run that can be resumed: {}",
                                 folder, error.what()));
  }
}

/// What must not change within a run, each as a line that can be shown.
std::vector<std::string> identity_of(const Plan& plan, const std::vector<HostReport>& hosts) {
  std::vector<std::string> lines{fmt::format("{} ranks", std::max<size_t>(plan.ranks.size(), 1))};
  for (const HostReport& host : hosts) lines.push_back("host " + host.name());
  lines.insert(lines.end(),
               {"back end " + plan.backend, fmt::format("{} launches", plan.launches)});
  for (size_t rank = 0; rank < plan.ranks.size(); ++rank)
    lines.push_back(fmt::format("rank {} on device {} of {}", rank, plan.ranks[rank].device,
                                plan.ranks[rank].host));
  const std::vector<HostDevices> used = devices_by_host(plan.ranks);
  for (size_t i = 0; i < hosts.size(); ++i) {
    const std::vector<DeviceInfo>& devices = hosts[i].inventory.devices;
    const std::string where = hosts.size() > 1 ? " on " + hosts[i].name() : "";
    for (const int index : i < used.size() ? used[i].devices : plan.devices) {
      const bool exists = index >= 0 && index < std::ssize(devices);
      lines.push_back(fmt::format(
          "device {} {}{}", index,
          exists ? trim(devices[index].name + " " + devices[index].uuid) : "(absent)", where));
    }
    for (const LibraryInfo& library : hosts[i].inventory.libraries)
      lines.push_back(fmt::format("{} {}{}", library.name, library.version, where));
  }
  for (const Case& work : plan.cases) lines.push_back("case " + work.key());
  return lines;
}

}  // namespace

Json make_manifest(const std::vector<std::string>& command, const Plan& plan,
                   const std::vector<HostReport>& hosts) {
  Json described = Json::array();
  for (const HostReport& host : hosts) described.push_back(json_of(host));
  return {{"schema", kSchemaVersion},
          {"version", install::version()},
          {"command", command},
          {"started", date_now("%FT%TZ", Zone::utc)},
          {"hosts", std::move(described)},
          {"plan", json_of(plan)}};
}

Plan plan_in(const Json& manifest, const std::string& folder) {
  return from_manifest(folder, [&] { return plan_from(manifest.at("plan")); });
}

void require_same_run(const Json& manifest, const std::string& folder, const Plan& plan,
                      const std::vector<HostReport>& hosts) {
  const std::vector<std::string> before = from_manifest(folder, [&] {
    std::vector<HostReport> earlier;
    for (const Json& host : manifest.at("hosts")) earlier.push_back(host_report_from(host));
    return identity_of(plan_from(manifest.at("plan")), earlier);
  });
  const std::vector<std::string> now = identity_of(plan, hosts);
  const auto [had, has] = std::ranges::mismatch(before, now);
  if (had == before.end() && has == now.end()) return;
  throw UsageError(fmt::format("cannot resume {}: that run had {} where this one has {}", folder,
                               had == before.end() ? "nothing" : "'" + *had + "'",
                               has == now.end() ? "nothing" : "'" + *has + "'"));
}

}  // namespace accelbench
