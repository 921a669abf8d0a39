#include "run/manifest.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <random>

#include "core/error.hpp"
#include "core/health_fields.hpp"
#include "core/text.hpp"
#include "formats/limits.hpp"
#include "formats/text_file.hpp"
#include "os/clock.hpp"
#include "os/environment.hpp"

namespace accelbench {
namespace {

std::string new_run_id() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
}

/// Null if there is no such device.
Fields* details_in(std::vector<HostReport>& hosts, const std::string& host, int index) {
  for (HostReport& each : hosts) {
    std::vector<DeviceInfo>& devices = each.inventory.devices;
    if (each.name() == host && index < std::ssize(devices)) return &devices[index].details;
  }
  return nullptr;
}

/// What must not change within a run, each as a line that can be shown.
std::vector<std::string> identity_of(const Plan& plan, const std::vector<HostReport>& hosts) {
  std::vector<std::string> lines{fmt::format("{} ranks", std::max<size_t>(plan.ranks.size(), 1))};
  for (const HostReport& host : hosts) lines.push_back("host " + host.name());
  lines.push_back("back end " + plan.backend);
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

void json_fields(JsonFields& field, Manifest::Profile& profile) {
  field("path", profile.path);
  field("text", profile.text);
}

void json_fields(JsonFields& field, Manifest::Acceptance& acceptance) {
  field("options", acceptance.options);
  field("nodes", acceptance.nodes);
  field.optional("stages", acceptance.stages);
  field.optional("switches", acceptance.switches);
}

void json_fields(JsonFields& field, Manifest& manifest) {
  json_fields(field, SchemaVersion{});
  field("version", manifest.version);
  field("run_id", manifest.run_id);
  field("command", manifest.command);
  field("started", manifest.started);
  field("hosts", manifest.hosts);
  // A plan that had lost a case would pass without it.
  if (manifest.plan || field.view()["plan"].exists()) field.required("plan", manifest.plan);
  field.optional("acceptance", manifest.acceptance);
  field.optional("notes", manifest.notes);
  field.optional("left_out", manifest.left_out);
  field.optional("libtpu", manifest.libtpu);
  field.optional("profile", manifest.profile);
}

Manifest Manifest::begin(const std::vector<std::string>& command) {
  return {std::string(install::version()), new_run_id(), command, utc_time()};
}

Manifest Manifest::of(const RunFolder& folder) {
  return from_json<Manifest>(folder.manifest(), folder.path() + "/run.json");
}

Manifest Manifest::in(const std::string& folder) {
  const std::string path = folder + "/run.json";
  return from_json<Manifest>(read_text(path, limits::kManifestBytes), path);
}

std::string Manifest::text() const { return indented(to_json(*this)); }

void Manifest::renew(const Plan& now, const std::vector<HostReport>& found) {
  if (run_id.empty()) run_id = new_run_id();
  if (plan) plan->launches = now.launches;
  for (const HostReport& host : found) {
    for (const DeviceInfo& device : host.inventory.devices) {
      Fields* details = details_in(hosts, host.name(), device.index);
      if (details == nullptr) continue;
      for (const auto& [name, value] : std::exchange(*details, {})) {
        if (!name.starts_with(health::kStatePrefix)) details->set(name, value);
      }
      for (const auto& [name, value] : device.details) {
        if (name.starts_with(health::kStatePrefix)) details->set(name, value);
      }
    }
  }
}

void Manifest::add(const Incidents& incidents) {
  Fields* details = details_in(hosts, incidents.host, incidents.device);
  if (details == nullptr) return;
  for (const auto& [name, count] : incidents.counts)
    details->set(name,
                 results::number_in(*details, name).value_or(0) + incidents.counts.number(name));
}

void Manifest::keep_profile(const analysis::Expectations& expectations) {
  if (const analysis::SiteProfile& site = expectations.site(); !site.path.empty())
    profile = {site.path, site.text};
}

analysis::Expectations Manifest::expectations() const {
  return analysis::Expectations::of_profile(profile.path, profile.text);
}

const Plan& Manifest::plan_of(const std::string& folder) const {
  if (plan) return *plan;
  throw UsageError(folder +
                   "/run.json does not describe a run that can be resumed: it has no plan");
}

void Manifest::require_same_run(const std::string& folder, const Plan& now,
                                const std::vector<HostReport>& found) const {
  if (const int launches = plan_of(folder).launches; now.launches < launches) {
    throw UsageError(
        fmt::format("cannot resume {}: that run has {} launches, and --launches can only add more",
                    folder, launches));
  }
  const std::vector<std::string> before = identity_of(*plan, hosts);
  const std::vector<std::string> after = identity_of(now, found);
  const auto [had, has] = std::ranges::mismatch(before, after);
  if (had == before.end() && has == after.end()) return;
  throw UsageError(fmt::format("cannot resume {}: that run had {} where this one has {}", folder,
                               had == before.end() ? "nothing" : "'" + *had + "'",
                               has == after.end() ? "nothing" : "'" + *has + "'"));
}

}  // namespace accelbench
