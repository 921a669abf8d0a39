#include <unistd.h>

#include <cstdlib>

#include "backends/hip/aiter/passes.hpp"

namespace accelbench::hip::aiter_attention {
namespace {

class Aiter final : public gpu::AttentionModule {
 public:
  Aiter() {
    // It loads its assembly kernels from files, and ends the process if it cannot.
    if (access(ACCELBENCH_AITER_KERNELS, R_OK) == 0)
      setenv("AITER_ASM_DIR", ACCELBENCH_AITER_KERNELS, /*replace=*/0);
  }

  LibraryInfo library() const override {
    return {.name = "aiter", .version = ACCELBENCH_AITER_VERSION, .path = library_path()};
  }

  std::unique_ptr<Kernel> plan(const ops::Attention& op, const gpu::Card& card) override {
    return aiter_attention::plan(op, card);
  }

  std::unique_ptr<Kernel> plan(const ops::AttentionBackward& op, const gpu::Card& card) override {
    return aiter_attention::plan(op, card);
  }
};

}  // namespace
}  // namespace accelbench::hip::aiter_attention

accelbench::gpu::Module* accelbench_module() {
  static accelbench::hip::aiter_attention::Aiter instance;
  return &instance;
}
