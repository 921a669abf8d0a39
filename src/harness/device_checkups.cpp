#include "harness/device_checkups.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace accelbench {
namespace {

using host::Checkup;
using results::number_in;
using State = Checkup::State;

const analysis::ModelProfile& profile_of(const DeviceInfo& device,
                                         const analysis::Expectations& expectations) {
  return expectations.of({.model = device.name, .partition = device.partition});
}

std::string subject_of(const DeviceInfo& device) { return fmt::format("device {}", device.index); }

/// As PJRT's are: without an address, nothing can be asked of the card or of the system.
bool is_opaque(const DeviceInfo& device) { return device.pci_address.empty(); }

Checkup unknown(const char* name, const DeviceInfo& device, const char* why) {
  return {name, subject_of(device), State::unknown,
          is_opaque(device) ? "its back end has no way to read this" : why};
}

Checkup peer_links(const DeviceInfo& device, double expected) {
  const std::optional<double> up = number_in(device.details, "peer_links");
  if (!up && (expected > 0 || is_opaque(device)))
    return unknown("peer_links", device, "its links cannot be read");
  if (expected == 0) return {"peer_links", subject_of(device), State::absent, "none is up"};
  const std::string detail = fmt::format("{} of {} are up", *up, expected);
  if (*up >= expected) return {"peer_links", subject_of(device), State::ok, detail};
  return {"peer_links", subject_of(device), State::problem, detail,
          "check that the fabric manager runs and has the driver's version, then reset the card; "
          "if this model has fewer by design, say so in a --profile"};
}

Checkup other_processes(const DeviceInfo& device) {
  const std::optional<double> count = number_in(device.details, "other_processes");
  if (!count) return unknown("other_processes", device, "the driver does not say");
  if (*count == 0) return {"other_processes", subject_of(device), State::ok, "none"};
  return {"other_processes", subject_of(device), State::problem,
          fmt::format("it is in use by {} more, which will lower its figures", *count),
          "stop them, or choose another card with --devices"};
}

}  // namespace

std::vector<Checkup> examine_devices(const std::vector<DeviceInfo>& devices,
                                     const analysis::Expectations& expectations) {
  double most_links = 0;
  for (const DeviceInfo& device : devices)
    most_links = std::max(most_links, number_in(device.details, "peer_links").value_or(0));
  std::vector<Checkup> found;
  for (const DeviceInfo& device : devices) {
    if (device.is_host) continue;
    const double by_profile = profile_of(device, expectations).peer_links;
    if (devices.size() > 1 && !device.partition)
      found.push_back(peer_links(device, by_profile > 0 ? by_profile : most_links));
    found.push_back(other_processes(device));
  }
  return found;
}

Checkup examine_link(const DeviceInfo& device, const LinkUnderLoad& link,
                     const analysis::Expectations& expectations) {
  if (link.generation == 0 || link.width == 0)
    return unknown("pcie_link", device, "it could not be read under load");
  const analysis::ModelProfile& profile = profile_of(device, expectations);
  const auto expected = [&](double by_profile, const char* by_card) {
    return by_profile > 0 ? by_profile : number_in(device.details, by_card).value_or(0);
  };
  const double generation = expected(profile.pcie_generation, "max_pcie_generation");
  const double width = expected(profile.pcie_width, "max_pcie_width");
  const std::string seen = fmt::format("Gen{} x{} under load", link.generation, link.width);
  if (generation == 0 || width == 0)
    return {"pcie_link", subject_of(device), State::unknown, seen + ", and its best is not known"};
  if (link.generation >= generation && link.width >= width)
    return {"pcie_link", subject_of(device), State::ok, seen};
  return {"pcie_link", subject_of(device), State::problem,
          fmt::format("{}, in place of Gen{} x{}", seen, generation, width),
          "reseat the card and its riser; if the slot is slower by design, say so in a --profile"};
}

}  // namespace accelbench
