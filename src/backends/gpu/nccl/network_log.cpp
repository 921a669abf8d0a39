#include "backends/gpu/nccl/network_log.hpp"

#include <fmt/core.h>
#include <sys/mman.h>

#include <cstdlib>
#include <map>
#include <set>

#include "core/files.hpp"
#include "core/text.hpp"

namespace accelbench::gpu::nccl {
namespace {

std::string& log_path() {
  static std::string path;
  return path;
}

/// The rest of the line after the mark; empty if it has none.
std::string_view after(std::string_view line, std::string_view mark) {
  const size_t at = line.find(mark);
  return at == std::string_view::npos ? "" : line.substr(at + mark.size());
}

std::string until(std::string_view text, const char* stops) {
  return std::string(text.substr(0, text.find_first_of(stops)));
}

}  // namespace

void start_network_log() {
  const char* level = std::getenv("NCCL_DEBUG");
  // Container images ask for the version alone, which the record has anyway.
  const bool is_users = level != nullptr && lower_case(level) != "version";
  if (is_users || std::getenv("NCCL_DEBUG_FILE") != nullptr) return;
  const int file = memfd_create("nccl-log", MFD_CLOEXEC);
  if (file < 0) return;
  log_path() = fmt::format("/proc/self/fd/{}", file);
  setenv("NCCL_DEBUG_FILE", log_path().c_str(), /*replace=*/1);
  setenv("NCCL_DEBUG_SUBSYS", "INIT", /*replace=*/1);
  setenv("NCCL_DEBUG", "INFO", /*replace=*/1);
}

Fields network_facts() {
  return log_path().empty() ? Fields{} : network_facts_in(read_system_file(log_path()));
}

// The lines that matter:
//   NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_1:1/IB [RO]; OOB eth0:10.0.0.1<0>
//   Using network IB
//   Channel 00/0 : 1[1] -> 8[0] [send] via NET/IB/1/GDRDMA
Fields network_facts_in(std::string_view log) {
  Fields facts;
  std::string chosen;
  std::map<std::string, std::string> name_of_nic;  // by "IB/1"
  std::set<std::string> used;
  for (const std::string& line : split(log, '\n')) {
    if (const std::string_view name = after(line, "Using network "); !name.empty()) chosen = name;
    if (!after(line, "via NET/").empty() && !chosen.empty()) facts.set("network", chosen);
    const std::string network = until(after(line, "NET/"), " /");
    for (const std::string& word : split(until(after(line, " : Using "), ";"), ' ')) {
      if (word.starts_with('['))
        name_of_nic[network + "/" + until(word.substr(1), "]")] = until(after(word, "]"), ":");
    }
    const std::string number = until(after(line, "via NET/" + network + "/"), "/( ");
    const auto nic = name_of_nic.find(fmt::format("{}/{}", network, number));
    if (nic != name_of_nic.end() && !nic->second.empty()) used.insert(nic->second);
  }
  if (!used.empty()) facts.set("nic", join({used.begin(), used.end()}, ", "));
  return facts;
}

}  // namespace accelbench::gpu::nccl
