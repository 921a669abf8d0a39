#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "cli/handlers.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "device/loader.hpp"
#include "host/description.hpp"
#include "host/pci.hpp"
#include "os/environment.hpp"
#include "ranks/group.hpp"
#include "report/markup.hpp"
#include "report/terminal.hpp"
#include "run/device_checkups.hpp"
#include "run/site_profile.hpp"
#include "workers/supervisor.hpp"

namespace accelbench::cli {
namespace {

using host::Checkup;
using report::Colour;
using State = Checkup::State;

/// For each eight devices. A host of partitions may have 64, and each needs memory pinned for it.
constexpr double kLoadTimeout = 30;

/// An idle link rests at a lower generation, so each is read while copies cross it.
/// The devices gain the errors that they had meanwhile.
void examine_links(Supervisor& supervisor, std::vector<DeviceInfo>& devices,
                   const analysis::Expectations& expectations, std::vector<Checkup>& found) {
  const Selection copies({"transfer.h2d"}, {"devices=all", "mode=parallel", "size=64MiB"});
  Job job{.work = copies.cases(/*on_cpu=*/false, static_cast<int>(devices.size())).front(),
          .host = host::name(),
          .timeout = kLoadTimeout * std::ceil(static_cast<double>(devices.size()) / 8)};
  for (const DeviceInfo& device : devices) job.devices.push_back(device.index);
  report::Progress unstarted(1, 0);
  const JobResult result = supervisor.run({job}, std::ref(unstarted)).front();
  for (const Incidents& each : result.incidents) devices.at(each.device).details.merge(each.counts);
  const Record& record = result.record;
  if (record.status != Status::passed) {
    found.push_back({"pcie_link", "", record.is_broken() ? State::problem : State::unknown,
                     "copies to the devices did not pass: " + record.reason,
                     "find the device with: accelbench run transfer.h2d"});
    return;
  }
  const std::span<const Member> members = record.devices();
  for (size_t i = 0; i < devices.size(); ++i) {
    const results::Telemetry seen =
        i < members.size() ? members[i].telemetry : results::Telemetry{};
    found.push_back(
        examine_link(devices[i], {seen.pcie_generation, seen.pcie_width}, expectations));
  }
}

/// Returns what it has, if it loads.
std::optional<Inventory> examine_backend(const std::string& name,
                                         const analysis::Expectations& expectations,
                                         std::vector<Checkup>& found) {
  Supervisor supervisor(name, 1);
  Inventory inventory = supervisor.inventory();
  if (!inventory.problem.empty()) {
    const bool needed =
        name == "cpu" || (name == "cuda" && host::has_nvidia_device()) ||
        std::ranges::count(host::accelerators_in(), name, &host::Accelerator::backend) > 0;
    found.push_back({"backend", name, needed ? State::problem : State::absent, inventory.problem,
                     needed ? "install its driver and libraries and a build that has this back "
                              "end, and give the job or container its devices"
                            : ""});
    return std::nullopt;
  }
  found.push_back({"backend", name, State::ok, "loaded"});
  for (const DeviceInfo& device : inventory.devices) {
    found.push_back(
        {"device", fmt::format("{} {}", name, device.index), State::ok,
         std::string(trim(fmt::format("{}, {} {}", device.name,
                                      format_capacity(static_cast<double>(device.memory_bytes)),
                                      device.pci_address)))});
  }
  for (const LibraryInfo& library : inventory.libraries) {
    found.push_back(
        library.problem.empty()
            ? Checkup{"library", library.name, State::ok, library.version + " " + library.path}
            : Checkup{"library", library.name, State::warning, library.problem,
                      "install it, or add its folder to LD_LIBRARY_PATH"});
  }
  if (!inventory.devices.front().is_host)
    examine_links(supervisor, inventory.devices, expectations, found);
  std::ranges::move(examine_devices(inventory.devices, expectations), std::back_inserter(found));
  return inventory;
}

int64_t count_of(State state, const std::vector<Checkup>& found) {
  return std::ranges::count(found, state, &Checkup::state);
}

std::string checkup_json(const std::vector<Checkup>& found, const char* verdict) {
  const auto checks = to_vector(found, [](const Checkup& each) {
    return JsonObject{{"name", each.name},
                      {"subject", each.subject},
                      {"state", name_of(each.state)},
                      {"detail", each.detail},
                      {"remedy", each.remedy}};
  });
  return indented(JsonObject{
      {"schema", kSchemaVersion},
      {"version", install::version()},
      {"verdict", verdict},
      {"host", host::describe()},
      {"checks",
       checks}}.text());
}

/// What is said alike of several devices is said once.
std::vector<Checkup> folded(const std::vector<Checkup>& found) {
  constexpr std::string_view kDevice = "device";
  std::vector<Checkup> rows;
  for (const Checkup& each : found) {
    const auto alike = std::ranges::find_if(rows, [&](const Checkup& row) {
      return row.subject.starts_with(kDevice) && each.subject.starts_with(kDevice) &&
             row.name == each.name && row.state == each.state && row.detail == each.detail;
    });
    if (alike == rows.end()) {
      rows.push_back(each);
    } else {
      alike->subject = fmt::format("devices {},{}", split(alike->subject, ' ').back(),
                                   split(each.subject, ' ').back());
    }
  }
  return rows;
}

std::string checkup_text(const std::vector<Checkup>& found, const char* verdict) {
  constexpr std::array kColours{Colour::green, Colour::dim, Colour::yellow, Colour::yellow,
                                Colour::red};
  report::Table table({{}, {}, {}, {}});
  for (const Checkup& each : folded(found)) {
    table.add({{name_of(each.state), kColours.at(static_cast<size_t>(each.state))},
               each.name,
               each.subject,
               each.detail});
    if (!each.remedy.empty()) table.add({"", "", "", {"remedy: " + each.remedy, Colour::bold}});
  }
  return fmt::format(
      "accelbench {} on {}\n\n{}\nDoctor: {}. {}, {} and {} unknown.\n", install::version(),
      printable(host::name()), table.render(report::Style::of(STDOUT_FILENO)), verdict,
      counted(count_of(State::problem, found), "problem"),
      counted(count_of(State::warning, found), "warning"), count_of(State::unknown, found));
}

}  // namespace

ExitCode doctor(const std::string& profile, bool json) {
  const auto expectations = load_checked_profile(profile);
  std::vector<Checkup> found;
  std::vector<Inventory> inventories;
  for (const std::string& name : backend_names()) {
    if (auto loaded = examine_backend(name, expectations, found))
      inventories.push_back(std::move(*loaded));
  }
  if (const std::string lack = ranks::missing_mpi(); !lack.empty())
    found.push_back({"library", "MPI", State::warning, "a run can have only one rank", lack});
  std::ranges::move(host::examine_host(), std::back_inserter(found));
  std::ranges::move(examine_equipment(host::describe(), inventories, expectations),
                    std::back_inserter(found));

  const auto [verdict, code] =
      count_of(State::problem, found) > 0   ? std::pair("fail", ExitCode::failed)
      : count_of(State::unknown, found) > 0 ? std::pair("incomplete", ExitCode::incomplete)
                                            : std::pair("pass", ExitCode::passed);
  print(json ? checkup_json(found, verdict) : checkup_text(found, verdict));
  return code;
}

}  // namespace accelbench::cli
