#include "analysis/workload.hpp"

#include <algorithm>

namespace accelbench::analysis {
namespace {

struct Family {
  std::string_view prefix;
  Workload workload;
};

constexpr Workload kHostCopy{.part = Part::host_link, .is_copy = true};
constexpr Workload kPeerCopy{.part = Part::fabric, .is_copy = true};
constexpr Workload kOneSided{.part = Part::fabric, .is_synchronous = true, .is_one_sided = true};

// The first that fits applies, and the last fits all.
constexpr Family kFamilies[] = {
    {"transfer.h2d", kHostCopy},
    {"transfer.d2h", kHostCopy},
    {"transfer.duplex", kHostCopy},
    {"transfer.peer", kPeerCopy},
    {"transfer.", {.is_copy = true}},
    {"collective.all_reduce",
     {.part = Part::fabric, .is_synchronous = true, .is_all_reduce = true}},
    {"collective.broadcast", kOneSided},
    {"collective.send_recv", kOneSided},
    {"collective.", {.part = Part::fabric, .is_synchronous = true}},
    {"ep.", {.part = Part::fabric, .is_synchronous = true}},
    {"train.", {.is_synchronous = true}},
    {"transferbench.h2d", kHostCopy},
    {"transferbench.d2h", kHostCopy},
    {"nvbandwidth.host_", kHostCopy},
    {"nvbandwidth.all_to_host", kHostCopy},
    {"nvbandwidth.device_to_host", kHostCopy},
    {"perftest.", kPeerCopy},
    {"transferbench.peer", kPeerCopy},
    {"transferbench.transfer", kPeerCopy},
    {"nvbandwidth.device_to_device", kPeerCopy},
    {"nvbandwidth.multinode_", kPeerCopy},
    {"nvbandwidth.all_to_one", kPeerCopy},
    {"nvbandwidth.one_to_all", kPeerCopy},
    {"superbench.ib-", kPeerCopy},

    {"", {}},
};

}  // namespace

const Workload& workload_of(const results::Case& work) {
  return std::ranges::find_if(
             kFamilies,
             [&](const Family& family) { return work.benchmark.starts_with(family.prefix); })
      ->workload;
}

}  // namespace accelbench::analysis
