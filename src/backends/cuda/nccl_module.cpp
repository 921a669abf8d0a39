#include "backends/cuda/modules.hpp"
#include "backends/gpu/nccl/communicator.hpp"

namespace accelbench::cuda {
namespace {

class Nccl final : public NcclModule {
 public:
  LibraryInfo library() const override { return gpu::nccl::library(); }
  std::unique_ptr<Communicator> connect(Exchange& ranks, int device, double deadline) override {
    return gpu::nccl::connect(ranks, device, deadline);
  }
};

}  // namespace
}  // namespace accelbench::cuda

accelbench::Handle* accelbench_module() {
  static accelbench::cuda::Nccl instance;
  return &instance;
}
