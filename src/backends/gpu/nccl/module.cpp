#include "backends/gpu/nccl/module.hpp"

#include <fmt/core.h>

#include <cstdlib>

#include "core/error.hpp"
#include "gpu_api.hpp"

namespace accelbench::gpu::nccl {
namespace {

CollectivesModule& loaded() {
  static Module& module = load_module(kCollectivesPlugin, kCollectivesLibrary);
  return static_cast<CollectivesModule&>(module);
}

}  // namespace

LibraryInfo library() {
  return optional_library(kCollectivesLibrary, [] { return loaded().library(); });
}

// The library would wait for ever for a rank that lacks it, so the ranks compare notes first.
std::unique_ptr<Communicator> connect_ranks(Exchange& ranks, int device, double deadline) {
  const std::string problem = library().problem;
  int32_t last_without = problem.empty() ? -1 : ranks.rank();
  ranks.all_reduce(&last_without, &last_without, 1, DType::int32, Reduction::max);
  if (!problem.empty()) throw Unsupported(problem);
  if (last_without >= 0)
    throw Unsupported(fmt::format("rank {} has no {}", last_without, kCollectivesLibrary));
  return loaded().connect(ranks, device, deadline);
}

// The library refuses two ranks on one card, unless each seems to be on a host of its own.
void allow_shared_devices(int rank, bool on_one_host) {
  setenv("NCCL_HOSTID", fmt::format("accelbench-rank-{}", rank).c_str(), /*replace=*/1);
  if (!on_one_host) return;
  setenv("NCCL_SOCKET_IFNAME", "lo", /*replace=*/1);
  setenv("NCCL_NET", "Socket", /*replace=*/1);
  setenv("NCCL_IB_DISABLE", "1", /*replace=*/1);
}

}  // namespace accelbench::gpu::nccl
