// What only CUDA's runtime has, and how it describes a card.

#include "cards/posed/pose.hpp"

namespace cards {

bool collectives_can_start() { return true; }

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

cudaError_t cudaDriverGetVersion(int* version) { return give(version, CUDART_VERSION); }
cudaError_t cudaRuntimeGetVersion(int* version) { return give(version, CUDART_VERSION); }
cudaError_t cudaGetDeviceCount(int* count) { return give(count, pose().cards); }

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* card, int index) {
  if (!exists(index)) return cudaErrorInvalidDevice;
  *card = {};
  std::snprintf(card->name, sizeof card->name, "posed %s",
                pose().mig != 0    ? "HGX MIG 1g.10gb"
                : pose().pcie != 0 ? "PCIe"
                                   : "HGX");
  mark_as_test_bed(*card, index / pose().same_uuid);
  card->pciDomainID = kDomain;
  card->pciBusID = kFirstBus + index;
  card->totalGlobalMem = kCardBytes;
  card->l2CacheSize = 50 << 20;
  card->major = 9;
  card->multiProcessorCount = 132;
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned) {
  return allocate_pinned(memory, bytes);
}
cudaError_t cudaFreeHost(void* memory) { return free_pinned(memory); }

cudaError_t cudaGraphUpload(cudaGraphExec_t, cudaStream_t) { return cudaSuccess; }

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  *attributes = {};
  attributes->ptxVersion = pose().ptx;
  attributes->binaryVersion = 90;
  return cudaSuccess;
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* launch, const void* kernel,
                                void** arguments) {
  if (launch->numAttrs > 0 &&
      launch->attrs->id == cudaLaunchAttributeProgrammaticStreamSerialization)
    note("overlapped launch");
  return launch->stream->enqueue(kernel_work(kernel, arguments));
}

// The rest is what `<<<...>>>` calls since CUDA 13.

cudaError_t __cudaGetKernel(const void** handle, const void* kernel) {
  *handle = kernel;
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3, dim3, void** arguments, size_t,
                               cudaStream_t stream) {
  return stream->enqueue(kernel_work(kernel, arguments));
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace cards
