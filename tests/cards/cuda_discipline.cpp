// The discipline layer's share of the launches that only CUDA has.

#include <algorithm>
#include <span>

#include "cards/layer.hpp"

namespace cards {
namespace {

bool overlaps(const cudaLaunchAttribute& attribute) {
  return attribute.id == cudaLaunchAttributeProgrammaticStreamSerialization &&
         attribute.val.programmaticStreamSerializationAllowed != 0;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* launch, const void* kernel,
                                void** arguments) {
  require_current(launch->stream);
  cudaFuncAttributes compiled{};
  if (std::ranges::any_of(std::span(launch->attrs, launch->numAttrs), overlaps) &&
      cudaFuncGetAttributes(&compiled, kernel) == cudaSuccess)
    require(compiled.ptxVersion >= 90, "a kernel without griddepcontrol.wait may start early");
  return NEXT(cudaLaunchKernelExC)(launch, kernel, arguments);
}

/// What `<<<...>>>` calls since CUDA 13.
cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3 grid, dim3 block, void** arguments,
                               size_t shared, cudaStream_t stream) {
  require_current(stream);
  return NEXT(__cudaLaunchKernel)(kernel, grid, block, arguments, shared, stream);
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace cards
