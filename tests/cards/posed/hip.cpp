// What only HIP's runtime and RCCL have, and how they describe a card.

#include <fmt/core.h>

#include <algorithm>

#include "cards/posed/pose.hpp"
#include "nccl_platform.hpp"

namespace cards {
namespace {

bool is_asked_to_keep_scratch() {
  const char* given = std::getenv("HSA_NO_SCRATCH_RECLAIM");
  return given != nullptr && std::string_view(given) == "1";
}

/// The runtime reads its variables once. Returns whether it keeps scratch memory.
bool start_runtime() {
  static const bool keeps_scratch = is_asked_to_keep_scratch();
  return keeps_scratch;
}

int bus_of(int index) { return kFirstBus + (index + pose().hidden) / pose().partitions; }

Work& work_of(hipGraphNode_t node) { return *reinterpret_cast<Work*>(node); }

hipHostNodeParams& host_call_of(hipGraphNode_t node) {
  require(work_of(node).host_call != nullptr, "a node was taken for a host function");
  return *static_cast<hipHostNodeParams*>(work_of(node).host_call.get());
}

Work host_work(const hipHostNodeParams& call) {
  return {0, [call] { call.fn(call.userData); }, std::make_shared<hipHostNodeParams>(call)};
}

}  // namespace

/// As on firmware that cannot reclaim scratch memory quickly. RCCL looks only at the variable.
bool collectives_can_start() {
  require(start_runtime() == is_asked_to_keep_scratch(),
          "HSA_NO_SCRATCH_RECLAIM was set after the runtime had started");
  return is_asked_to_keep_scratch();
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

/// As an MPI that is built for ROCm.
int MPI_Init_thread(int* count, char*** words, int wanted, int* given) {
  start_runtime();
  Dl_info caller{};
  dladdr(__builtin_return_address(0), &caller);
  void* real = dlsym(dlopen(caller.dli_fname, RTLD_LAZY | RTLD_NOLOAD), "PMPI_Init_thread");
  require(real != nullptr, "no library defines PMPI_Init_thread");
  return reinterpret_cast<decltype(&MPI_Init_thread)>(real)(count, words, wanted, given);
}

hipError_t hipRuntimeGetVersion(int* version) { return give(version, HIP_VERSION); }

hipError_t hipGetDeviceCount(int* count) {
  start_runtime();
  return give(count, pose().cards);
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t* card, int index) {
  if (!exists(index)) return hipErrorInvalidDevice;
  const bool is_mi300 = pose().gfx == 942;
  *card = {};
  std::snprintf(card->name, sizeof card->name, "Test bed: posed %s",
                is_mi300 ? "MI300X" : "MI355X");
  std::snprintf(card->gcnArchName, sizeof card->gcnArchName, "gfx%d:sramecc+:xnack-", pose().gfx);
  card->pciDomainID = kDomain;
  card->pciBusID = bus_of(index);
  card->totalGlobalMem = kCardBytes;
  card->l2CacheSize = 4 << 20;
  card->multiProcessorCount = (is_mi300 ? 304 : 256) / pose().partitions;
  return hipSuccess;
}

hipError_t hipDeviceGetPCIBusId(char* address, int length, int index) {
  const int function = pose().no_function != 0 ? 0 : (index + pose().hidden) % pose().partitions;
  std::snprintf(address, length, "%04x:%02x:00.%x", kDomain, bus_of(index), function);
  return exists(index) ? hipSuccess : hipErrorInvalidDevice;
}

hipError_t hipDeviceGetUuid(hipUUID* uuid, hipDevice_t index) {
  fmt::format("bed{:013x}", (index + pose().hidden) / pose().same_uuid)
      .copy(uuid->bytes, sizeof uuid->bytes);
  return exists(index) ? hipSuccess : hipErrorInvalidDevice;
}

hipError_t hipExtMallocWithFlags(void** memory, size_t bytes, unsigned) {
  return hipMalloc(memory, bytes);
}
hipError_t hipHostMalloc(void** memory, size_t bytes, unsigned) {
  return allocate_pinned(memory, bytes);
}
hipError_t hipHostFree(void* memory) { return free_pinned(memory); }

hipError_t hipFuncGetAttributes(hipFuncAttributes* attributes, const void*) {
  return give(attributes, {});
}

hipError_t hipLaunchHostFunc(hipStream_t stream, hipHostFn_t function, void* data) {
  return stream->enqueue(host_work({function, data}));
}

hipError_t hipStreamGetCaptureInfo_v2(hipStream_t stream, hipStreamCaptureStatus* status,
                                      unsigned long long*, hipGraph_t* graph,
                                      const hipGraphNode_t**, size_t*) {
  if (stream->captured == nullptr) return give(status, hipStreamCaptureStatusNone);
  *graph = static_cast<hipGraph_t>(stream->captured);
  return give(status, hipStreamCaptureStatusActive);
}

hipError_t hipGraphGetNodes(hipGraph_t graph, hipGraphNode_t* nodes, size_t* count) {
  if (nodes == nullptr) return give(count, graph->works.size());
  *count = std::min(*count, graph->works.size());
  for (size_t i = 0; i < *count; ++i) nodes[i] = reinterpret_cast<hipGraphNode_t>(&graph->works[i]);
  return hipSuccess;
}

hipError_t hipGraphNodeGetType(hipGraphNode_t node, hipGraphNodeType* type) {
  return give(type, work_of(node).host_call ? hipGraphNodeTypeHost : hipGraphNodeTypeKernel);
}

hipError_t hipGraphHostNodeGetParams(hipGraphNode_t node, hipHostNodeParams* call) {
  return give(call, host_call_of(node));
}

hipError_t hipGraphHostNodeSetParams(hipGraphNode_t node, const hipHostNodeParams* call) {
  return call->fn == nullptr ? hipErrorInvalidValue : give(&work_of(node), host_work(*call));
}

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}
const char* ncclGetErrorString(ncclResult_t) { return "a posed error"; }
const char* ncclGetLastError(ncclComm_t) { return ""; }
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace cards
