#include "plan/placement.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "core/error.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "host/checkup.hpp"
#include "host/description.hpp"

namespace accelbench {
namespace {

constexpr int64_t kLargestIndex = 255;

int parse_index(const std::string& text) {
  const bool digits = !text.empty() && text.size() <= 3 &&
                      text.find_first_not_of("0123456789") == std::string::npos;
  if (!digits || parse_integer(text) > kLargestIndex) {
    throw UsageError(
        fmt::format("--devices: '{}' is not an index from 0 to {}, a range such as 0-3, or a UUID",
                    text, kLargestIndex));
  }
  return static_cast<int>(parse_integer(text));
}

std::string listing_of(const Inventory& inventory) {
  std::vector<std::string> devices;
  for (const DeviceInfo& device : inventory.devices)
    devices.push_back(fmt::format("device {} ({})", device.index,
                                  device.uuid.empty() ? device.name : device.uuid));
  return fmt::format("{} has {}", inventory.backend, join(devices, ", "));
}

int index_of(int index, const Inventory& inventory) {
  if (index >= std::ssize(inventory.devices))
    throw UsageError(
        fmt::format("--devices: there is no device {}; {}", index, listing_of(inventory)));
  return index;
}

int index_of(const std::string& uuid, const Inventory& inventory) {
  // A first partition's UUID may be the beginning of the others'.
  const auto is_it = [&](const DeviceInfo& device) {
    return lower_case(device.uuid) == lower_case(uuid);
  };
  const bool is_whole = std::ranges::any_of(inventory.devices, is_it);
  const auto matches = [&](const DeviceInfo& device) {
    return is_whole ? is_it(device) : lower_case(device.uuid).starts_with(lower_case(uuid));
  };
  const auto count = std::ranges::count_if(inventory.devices, matches);
  if (count != 1)
    throw UsageError(
        fmt::format("--devices: '{}' matches {} devices; {}", uuid, count, listing_of(inventory)));
  return std::ranges::find_if(inventory.devices, matches)->index;
}

/// The device's index on its host, which gains it if it is new.
int enrol(DeviceInfo device, std::vector<DeviceInfo>& known) {
  if (device.uuid.empty()) return device.index;
  const auto same = std::ranges::find(known, device.uuid, &DeviceInfo::uuid);
  if (same != known.end()) return same->index;
  device.index = static_cast<int>(known.size());
  return known.emplace_back(std::move(device)).index;
}

void mark_shared_devices(Placement& placement) {
  // All of a host's CPU devices are one processor.
  const auto processor_of = [&](int rank) {
    const DeviceInfo& device = placement.device_of(rank);
    return std::pair(placement.places[rank].host, device.is_host ? -1 : device.index);
  };
  std::map<std::pair<std::string, int>, int> users;
  for (int rank = 0; rank < std::ssize(placement.places); ++rank) ++users[processor_of(rank)];
  for (int rank = 0; rank < std::ssize(placement.places); ++rank)
    placement.places[rank].shares_device = users[processor_of(rank)] > 1;
}

}  // namespace

void json_fields(JsonFields& field, DeviceInfo& device) {
  field("index", device.index);
  field("name", device.name);
  field("uuid", device.uuid);
  field("pci_address", device.pci_address);
  field("memory_bytes", device.memory_bytes);
  field("cache_bytes", device.cache_bytes);
  field("is_host", device.is_host);
  field("simulated", device.simulated);
  field("partition", device.partition);
  field("details", device.details);
}

void json_fields(JsonFields& field, LibraryInfo& library) {
  field.required("name", library.name);
  field.optional("problem", library.problem);
  if (!library.problem.empty()) return;
  field("version", library.version);
  field("path", library.path);
}

void json_fields(JsonFields& field, Inventory& inventory) {
  field("backend", inventory.backend);
  field("devices", inventory.devices);
  field("libraries", inventory.libraries);
  field.optional("problem", inventory.problem);
}

DeviceList::DeviceList(const std::string& text) {
  if (lower_case(trim(text)) == "all") return;
  for (const std::string& item : split(text, ',')) {
    if (const std::string lower = lower_case(item);
        lower.starts_with("gpu-") || lower.starts_with("mig-")) {
      items_.emplace_back(item);
      continue;
    }
    const std::vector<std::string> ends = split(item, '-');
    const bool is_range = ends.size() == 2 && !ends[0].empty();
    const int first = parse_index(is_range ? ends[0] : item);
    const int last = is_range ? parse_index(ends[1]) : first;
    if (last < first)
      throw UsageError(fmt::format("--devices: the range '{}' runs backwards", item));
    for (int index = first; index <= last; ++index) items_.emplace_back(index);
  }
}

int DeviceList::simulated_count(int ranks_on_host) const {
  int count = items_.empty() ? std::min<int>(ranks_on_host, kLargestIndex + 1) : 1;
  for (const auto& item : items_) {
    if (const int* index = std::get_if<int>(&item)) count = std::max(count, *index + 1);
  }
  return count;
}

std::vector<int> DeviceList::choose_from(const Inventory& inventory) const {
  std::vector<int> chosen;
  for (const auto& item : items_) {
    const int index =
        std::visit([&](const auto& named) { return index_of(named, inventory); }, item);
    if (std::ranges::find(chosen, index) != chosen.end())
      throw UsageError(fmt::format("--devices: device {} is named twice", index));
    chosen.push_back(index);
  }
  for (int index = 0; items_.empty() && index < std::ssize(inventory.devices); ++index)
    chosen.push_back(index);
  return chosen;
}

HostReport HostReport::of_this_host(Inventory inventory) {
  Fields facts = host::describe();
  for (const host::Checkup& each : host::examine_host()) {
    if (each.state == host::Checkup::State::problem)
      facts.set(host::problem_field(each), each.sentence());
  }
  return {std::move(facts), host::relevant_environment(), std::move(inventory)};
}

void json_fields(JsonFields& field, HostReport& host) {
  field.write_members(host.facts);
  json_fields(field, host.inventory);
  field("environment", host.environment);
  if (!field.is_reading()) return;
  host.facts = field.view().fields({"backend", "problem", "devices", "libraries", "environment"});
  host.facts.set("name", field.view()["name"].text());
}

Placement Placement::assemble(const std::vector<HostReport>& seen_by_rank,
                              const DeviceList& devices) {
  Placement placement;
  std::map<std::string, std::pair<size_t, size_t>> position_and_ranks;
  for (const HostReport& seen : seen_by_rank) {
    const auto [entry, is_new] =
        position_and_ranks.try_emplace(seen.name(), placement.hosts.size(), 0);
    if (is_new) placement.hosts.push_back(seen);
    auto& [position, ranks_so_far] = entry->second;
    // Limits belong to a process, so one rank may have a problem that its host's first has not.
    for (const auto& [name, value] : seen.facts) {
      if (name.starts_with(host::kProblemPrefix)) placement.hosts[position].facts.set(name, value);
    }
    const std::string rank = ranks::name_of_rank(std::ssize(placement.places), seen.name());
    const std::vector<int> chosen = at_place(rank, [&] {
      if (!seen.inventory.problem.empty()) {
        throw UsageError(fmt::format("the {} back end is not available: {}", seen.inventory.backend,
                                     seen.inventory.problem));
      }
      return devices.choose_from(seen.inventory);
    });
    const DeviceInfo& own = seen.inventory.devices.at(chosen[ranks_so_far++ % chosen.size()]);
    placement.places.push_back(
        {seen.name(), enrol(own, placement.hosts[position].inventory.devices)});
  }
  mark_shared_devices(placement);
  return placement;
}

Placement Placement::of_one_host(const HostReport& host, int ranks, const DeviceList& devices) {
  Placement placement{.hosts = {host}};
  const std::vector<int> chosen = devices.choose_from(host.inventory);
  for (int rank = 0; rank < ranks; ++rank)
    placement.places.push_back({host.name(), chosen[rank % chosen.size()]});
  mark_shared_devices(placement);
  return placement;
}

void Placement::require_a_card_for_each_rank() const {
  for (int rank = 0; rank < std::ssize(places); ++rank) {
    if (!places[rank].shares_device || device_of(rank).is_host) continue;
    const std::string& host = places[rank].host;
    std::set<int> devices;
    for (const ranks::Place& place : places) {
      if (place.host == host) devices.insert(place.device);
    }
    throw UsageError(fmt::format(
        "{} has {} ranks, and only {} for them. If no card is missing, start fewer ranks, or add "
        "--emulate to let them share",
        host, std::ranges::count(places, host, &ranks::Place::host),
        counted(devices.size(), "device")));
  }
}

const Inventory& Placement::inventory_of(const std::string& host) const {
  const auto found = std::ranges::find(hosts, host, &HostReport::name);
  if (found == hosts.end()) throw UsageError("the run has no host " + host);
  return found->inventory;
}

const DeviceInfo& Placement::device_of(int rank) const {
  const ranks::Place& place = places.at(rank);
  return inventory_of(place.host).devices.at(place.device);
}

void ranks::json_fields(JsonFields& field, Place& place) {
  field.required("host", place.host);
  field.required("device", place.device);
  field("shares_device", place.shares_device);
}

void json_fields(JsonFields& field, Placement& placement) {
  field.required("hosts", placement.hosts);
  field.required("places", placement.places);
}

}  // namespace accelbench
