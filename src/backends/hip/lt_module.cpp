#include "backends/hip/modules.hpp"

namespace accelbench::hip {
namespace {

class Lt final : public LtModule {
 public:
  LibraryInfo library() const override { return gpu::lt::library(); }
  gpu::lt::Blas create_blas(int device) override { return gpu::lt::create_blas(device); }
  std::unique_ptr<Kernel> plan(const ops::Gemm& op, Device& device, const gpu::Card& card,
                               const gpu::lt::Blas& blas) override {
    return gpu::lt::plan_gemm(op, device, card, blas);
  }
};

}  // namespace
}  // namespace accelbench::hip

accelbench::gpu::Module* accelbench_module() {
  static accelbench::hip::Lt instance;
  return &instance;
}
