#include "analysis/evidence.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>

#include "analysis/setup.hpp"
#include "analysis/wording.hpp"
#include "analysis/workload.hpp"
#include "core/text.hpp"

namespace accelbench::analysis {
namespace {

using results::number_in;
using results::text_in;

constexpr double kFailingErrorsPerSecond = 100;

bool uses_host_link(const Case& work) { return workload_of(work).part == Part::host_link; }

double either(double given, std::optional<double> fallback) {
  return given > 0 ? given : fallback.value_or(0);
}

void add_errors(const Sighting& at, std::vector<Clue>& clues) {
  const results::Telemetry& seen = at.member->telemetry;
  if (seen.ecc_uncorrected > 0)
    clues.push_back({"ecc",
                     fmt::format("{} uncorrected ECC errors under load", seen.ecc_uncorrected),
                     Severity::fail, Clue::Scope::device, true});
  if (seen.ecc_corrected > 0) {
    const bool storm = seen.ecc_corrected > kFailingErrorsPerSecond * std::max(seen.seconds, 1.0);
    clues.push_back({"ecc", fmt::format("{} corrected ECC errors under load", seen.ecc_corrected),
                     storm ? Severity::fail : Severity::watch, Clue::Scope::device, true});
  }
}

void add_links(const Sighting& at, const ModelProfile& profile, const Slots& slots,
               std::vector<Clue>& clues) {
  const results::Telemetry& seen = at.member->telemetry;
  const Fields& card = at.run->device_of(*at.member);
  const Case& work = *at.result->work;
  if (const auto up = number_in(card, "peer_links"); up && *up < profile.peer_links)
    clues.push_back({"peer_links",
                     fmt::format("only {} of {} peer links are up", *up, profile.peer_links),
                     Severity::fail});
  if (!uses_host_link(work)) return;

  const PcieLink link = PcieLink::under_load(at);
  if (const PcieLink required = required_link(profile, slots.of(at)); link.is_below(required)) {
    clues.push_back({"pcie_link",
                     fmt::format("the PCIe link trained down to {} under load, from {}",
                                 link.or_else(required).text(), required.or_else(link).text()),
                     Severity::fail});
  }
  if (seen.pcie_replays > 0)
    clues.push_back({"pcie_link", fmt::format("{} PCIe replays under load", seen.pcie_replays)});
}

/// `pages` is like "0:25%,1:75%".
double percent_on(const std::vector<std::string>& nodes, const std::string& pages) {
  double percent = 0;
  for (const std::string& share : split(pages, ',')) {
    const std::vector<std::string> parts = split(share, ':');
    if (parts.size() == 2 && std::ranges::find(nodes, parts[0]) != nodes.end())
      percent += std::strtod(parts[1].c_str(), nullptr);
  }
  return percent;
}

void add_placement(const Sighting& at, std::vector<Clue>& clues) {
  const Fields& chosen = *at.member->implementation;
  if (at.result->work->params.is("numa", "interleave")) return;
  for (const std::string prefix : {"", "h2d.", "d2h."}) {
    const std::string near = text_in(chosen, prefix + "numa_near_device");
    const std::string pages = text_in(chosen, prefix + "numa_pages");
    if (near.empty() || pages.find(':') == std::string::npos ||
        percent_on(split(near, ','), pages) >= 50)
      continue;
    clues.push_back({"numa", fmt::format("host memory is on the far NUMA node (pages {}; the "
                                         "device is near node {})",
                                         pages, near)});
    return;
  }
}

void add_clocks(const Sighting& at, const ModelProfile& profile, std::vector<Clue>& clues) {
  const results::Telemetry& seen = at.member->telemetry;
  const Fields& card = at.run->device_of(*at.member);
  const double top = number_in(card, "max_core_clock_mhz").value_or(0);
  std::string clock;
  if (seen.core_clock_mhz > 0)
    clock = fmt::format(", with the core at {:.0f}{} MHz", seen.core_clock_mhz,
                        top > 0 ? fmt::format(" of {:.0f}", top) : "");

  std::vector<std::string> reasons = seen.throttle_reasons;
  const bool at_power_cap = std::erase(reasons, "power_cap") > 0;
  std::erase(reasons, "sync_boost");
  if (!reasons.empty()) {
    const std::string heat =
        seen.temperature_c > 0 ? fmt::format(" at {:.0f} C", seen.temperature_c) : "";
    clues.push_back({"throttling",
                     fmt::format("throttling ({}){}{}", join(reasons, ", "), heat, clock),
                     Severity::watch});
  }
  const double usual = either(profile.power_limit_w, number_in(card, "default_power_limit_w"));
  if (const auto limit = number_in(card, "power_limit_w"); limit && *limit < 0.95 * usual) {
    clues.push_back({"power_cap",
                     fmt::format("a power cap of {:.0f} W in place of {:.0f} W{}", *limit, usual,
                                 at_power_cap ? clock : ""),
                     Severity::watch});
  } else if (at_power_cap && !uses_host_link(*at.result->work)) {
    // A healthy card meets its cap in any dense kernel, so alone this is no finding.
    clues.push_back({"power_cap", "throttling at its power cap" + clock});
  } else if (reasons.empty() && seen.core_clock_mhz > 0 && seen.core_clock_mhz < 0.7 * top) {
    clues.push_back({"throttling", "a low clock" + clock});
  }
}

void add_network(const Sighting& at, const ModelProfile& profile, std::vector<Clue>& clues) {
  const Workload& workload = workload_of(*at.result->work);
  if (!workload.is_synchronous) return;
  const Fields& group = *at.result->self.implementation;
  const Fields& variables = at.run->host(at.member->host).environment;
  const auto says_sockets = [](const std::string& text) {
    return lower_case(text).find("socket") != std::string::npos || lower_case(text) == "tcp";
  };
  const auto is_remote = [&](const Member& rank) { return rank.host != at.result->self.host; };
  const bool sockets =
      says_sockets(text_in(group, "network")) || says_sockets(text_in(group, "transport")) ||
      says_sockets(text_in(*at.member->implementation, "network")) ||
      says_sockets(text_in(variables, "NCCL_NET")) || text_in(variables, "NCCL_IB_DISABLE") == "1";
  const bool one_host =
      !at.result->ranks.empty() && std::ranges::none_of(at.result->ranks, is_remote);
  if (sockets && !one_host && profile.network != "sockets")
    clues.push_back({"sockets",
                     "traffic went over sockets instead of RDMA, which is a fault of the "
                     "environment and says nothing of the hardware",
                     profile.network == "rdma" ? std::optional(Severity::fail) : std::nullopt,
                     Clue::Scope::setup});

  if (!workload.is_all_reduce) return;
  const std::string algorithm = lower_case(text_in(group, "algorithm"));
  if (text_in(variables, "NCCL_NVLS_ENABLE") == "0") {
    clues.push_back({"in_switch_reduction", "in-switch reduction is off (NCCL_NVLS_ENABLE=0)"});
  } else if (text_in(group, "in_switch_reduction") == "false" || algorithm == "ring") {
    clues.push_back({"in_switch_reduction", "in-switch reduction (NVLS) was off"});
  }
}

std::string driver_of(const results::Host& host) {
  for (const auto& [name, version] : host.libraries) {
    if (is_driver(name)) return to_text(version);
  }
  return "";
}

}  // namespace

Evidence::Evidence(const std::vector<const Run*>& runs, const Expectations& expectations)
    : expectations_(expectations), slots_(runs) {
  std::set<std::pair<std::string_view, std::string_view>> seen;
  for (const Run* run : runs) {
    const auto count = [&](const Member& member) {
      if (!seen.emplace(member.model, member.host).second) return;
      if (const std::string driver = driver_of(run->host(member.host)); !driver.empty())
        ++drivers_[member.model][driver];
    };
    for (const Result& result : run->results) {
      count(result.self);
      std::ranges::for_each(result.ranks, count);
    }
  }
}

void Evidence::add_driver(const Sighting& at, std::vector<Clue>& clues) const {
  const auto versions = drivers_.find(at.member->model);
  if (versions == drivers_.end() || versions->second.size() < 2) return;
  const auto own = versions->second.find(driver_of(at.run->host(at.member->host)));
  const auto usual = std::ranges::max_element(versions->second, {},
                                              [](const auto& entry) { return entry.second; });
  if (own != versions->second.end() && own->second < usual->second)
    clues.push_back({"driver",
                     fmt::format("an odd driver version, {}, where {} have {}", own->first,
                                 counted(usual->second, "host"), usual->first),
                     Severity::watch, Clue::Scope::host, true});
}

double Evidence::slot_share(const Sighting& at) const {
  const ModelProfile& profile = expectations_.of(*at.member);
  const PcieLink shipped{profile.pcie_generation, profile.pcie_width};
  if (profile.site_states_link || !shipped.is_known()) return 1;
  return std::min(slots_.of(at).or_else(shipped).bandwidth() / shipped.bandwidth(), 1.0);
}

std::vector<Clue> Evidence::clues(const Sighting& at) const {
  const ModelProfile& profile = expectations_.of(*at.member);
  std::vector<Clue> clues;
  if (at.result->injected)
    clues.push_back({.kind = "injected",
                     .text = "a fault that was injected on purpose",
                     .explains_failure = true});
  if (at.result->backend == "cuda" && !uses_host_link(*at.result->work) &&
      text_in(at.run->host(at.member->host).environment, "ACCELBENCH_CUDA_KERNELS") == "portable")
    clues.push_back({.kind = "portable_kernels",
                     .text = "ACCELBENCH_CUDA_KERNELS=portable left the fastest kernels out",
                     .scope = Clue::Scope::setup});
  add_network(at, profile, clues);
  add_errors(at, clues);
  add_links(at, profile, slots_, clues);
  add_placement(at, clues);
  add_clocks(at, profile, clues);
  add_driver(at, clues);
  return clues;
}

}  // namespace accelbench::analysis
