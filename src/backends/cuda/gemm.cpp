#include "backends/cuda/gemm.hpp"

#include <cublasLt.h>

#include <algorithm>

#include "backends/cuda/memory.hpp"
#include "backends/cuda/stream.hpp"
#include "core/shared_library.hpp"
#include "device/variant_search.hpp"

namespace accelbench::cuda {
namespace {

constexpr size_t kMostWorkspace = 32 * kMiB;
constexpr int kMostCandidates = 12;

void check(cublasStatus_t status, const char* doing) {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw DeviceError(fmt::format("cuBLASLt, {}: {}", doing, cublasLtGetStatusString(status)));
}

cudaDataType_t library_type(DType dtype) {
  switch (dtype) {
    case DType::fp16:
      return CUDA_R_16F;
    case DType::bf16:
      return CUDA_R_16BF;
    case DType::fp8:
      return CUDA_R_8F_E4M3;
    case DType::fp8_e5m2:
      return CUDA_R_8F_E5M2;
    default:
      return CUDA_R_32F;
  }
}

/// cuBLASLt is column-major, so it computes `yᵀ[n, m] = w · xᵀ`. Our plain layout is the one that
/// its fp8 kernels take.
class CublasGemm final : public Kernel {
 public:
  CublasGemm(const ops::Gemm& op, Device& device, const Card& card, Blas blas)
      : op_(op), device_(device), card_(card), blas_(std::move(blas)) {
    describe(op);
    // The search looks at which of the optional operands are there, and at their alignment.
    CudaBuffer stand_in(card.index, op.bias || op.scaled ? 1 : 0);
    point_at(Arguments(ops::Gemm::kWLargest + 1, View{&stand_in}));
    find_candidates(op);
    reserve_workspace(candidates_.front().workspaceSize);
  }

  void launch(Stream& stream, const Arguments& arguments) override {
    run(candidates_[chosen_], stream, arguments);
  }

  void tune(Stream& stream, std::span<const Arguments> rotation) override {
    reserve_workspace(std::ranges::max(candidates_, {}, &Candidate::workspaceSize).workspaceSize);
    chosen_ =
        fastest_variant(device_, stream, candidates_.size(), [&](size_t variant, int64_t call) {
          run(candidates_[variant], stream, rotation[static_cast<size_t>(call) % rotation.size()]);
        });
    reserve_workspace(candidates_[chosen_].workspaceSize);
    searched_ = true;
  }

  Fields implementation() const override {
    return {{"kernel", "cuBLASLt"},
            {"algorithm", setting(CUBLASLT_ALGO_CONFIG_ID)},
            {"tile", setting(CUBLASLT_ALGO_CONFIG_TILE_ID)},
            {"split_k", setting(CUBLASLT_ALGO_CONFIG_SPLITK_NUM)},
            {"heuristic_rank", static_cast<int64_t>(chosen_)},
            {"algorithms_timed", searched_ ? std::ssize(candidates_) : 0}};
  }

 private:
  using Candidate = cublasLtMatmulHeuristicResult_t;

  void describe(const ops::Gemm& op) {
    const cublasComputeType_t compute =
        op.dtype == DType::tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    check(cublasLtMatmulDescInit(&product_, compute, CUDA_R_32F), "describing a product");
    set(CUBLASLT_MATMUL_DESC_TRANSA, op.w_transposed ? CUBLAS_OP_N : CUBLAS_OP_T);
    set(CUBLASLT_MATMUL_DESC_TRANSB, op.x_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    if (op.bias) set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    if (op.fast_sums) set(CUBLASLT_MATMUL_DESC_FAST_ACCUM, int8_t{1});
    const auto lay_out = [](cublasLtMatrixLayout_t layout, DType dtype, int64_t rows, int64_t cols,
                            bool transposed) {
      if (transposed) std::swap(rows, cols);
      check(cublasLtMatrixLayoutInit(layout, library_type(dtype), rows, cols, rows),
            "describing a matrix");
    };
    lay_out(&w_, op.dtype, op.k, op.n, op.w_transposed);
    lay_out(&x_, op.x_dtype(), op.k, op.m, op.x_transposed);
    lay_out(&y_, op.output_dtype(), op.n, op.m, false);
  }

  template <typename Setting>
  void set(cublasLtMatmulDescAttributes_t attribute, Setting value) {
    check(cublasLtMatmulDescSetAttribute(&product_, attribute, static_cast<const void*>(&value),
                                         sizeof value),
          "describing a product");
  }

  void point_at(const Arguments& arguments) {
    if (op_.bias) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, address(arguments[ops::Gemm::kBias]));
    if (!op_.scaled) return;
    set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, address(arguments[ops::Gemm::kWLargest]));
    set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, address(arguments[ops::Gemm::kXLargest]));
  }

  void find_candidates(const ops::Gemm& op) {
    cublasLtMatmulPreferenceOpaque_t preference{};
    check(cublasLtMatmulPreferenceInit(&preference), "stating preferences");
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      check(cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof value),
            "stating preferences");
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{kMostWorkspace});
    // The op sums in fp32, which rules out adding partial results in the output's type.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
           uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});

    select(card_.index);
    candidates_.resize(kMostCandidates);
    int found = 0;
    const cublasStatus_t status =
        cublasLtMatmulAlgoGetHeuristic(blas_.get(), &product_, &w_, &x_, &y_, &y_, &preference,
                                       kMostCandidates, candidates_.data(), &found);
    if (status != CUBLAS_STATUS_NOT_SUPPORTED) check(status, "finding algorithms");
    if (found == 0) {
      throw Unsupported(fmt::format(
          "cuBLASLt has no {} kernel for {} x {} x {}{}", name_of(op.dtype), op.m, op.n, op.k,
          op.dtype == DType::fp8 ? "; fp8 needs n and k to be multiples of 16" : ""));
    }
    candidates_.resize(found);
  }

  void reserve_workspace(size_t bytes) {
    workspace_.reset();
    workspace_ = std::make_unique<CudaBuffer>(card_.index, static_cast<int64_t>(bytes));
  }

  void run(const Candidate& candidate, Stream& stream, const Arguments& arguments) {
    const float factor = op_.constant_factor();
    const float kept = op_.adds ? 1 : 0;
    point_at(arguments);
    std::byte* y = address(arguments[ops::Gemm::kY]);
    const std::byte* addend = op_.adds ? address(arguments[ops::Gemm::kAddend]) : y;
    check(cublasLtMatmul(blas_.get(), &product_, &factor, address(arguments[ops::Gemm::kW]), &w_,
                         address(arguments[ops::Gemm::kX]), &x_, &kept, addend, &y_, y, &y_,
                         &candidate.algo, workspace_->data(), candidate.workspaceSize,
                         queue_of(stream).stream),
          "multiplying");
  }

  int64_t setting(cublasLtMatmulAlgoConfigAttributes_t attribute) const {
    int32_t value = 0;
    size_t written = 0;
    check(cublasLtMatmulAlgoConfigGetAttribute(&candidates_[chosen_].algo, attribute, &value,
                                               sizeof value, &written),
          "reading an algorithm");
    return value;
  }

  ops::Gemm op_;
  Device& device_;
  Card card_;
  Blas blas_;
  cublasLtMatmulDescOpaque_t product_{};
  cublasLtMatrixLayoutOpaque_t w_{};
  cublasLtMatrixLayoutOpaque_t x_{};
  cublasLtMatrixLayoutOpaque_t y_{};
  std::vector<Candidate> candidates_;
  size_t chosen_ = 0;
  bool searched_ = false;
  std::unique_ptr<CudaBuffer> workspace_;
};

}  // namespace

Blas create_blas(int device) {
  select(device);
  cublasLtHandle_t handle = nullptr;
  check(cublasLtCreate(&handle), "starting");
  return {handle, cublasLtDestroy};
}

LibraryInfo blas_library() {
  const size_t version = cublasLtGetVersion();
  return {.name = "cuBLASLt",
          .version = fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100),
          .path = library_path_of(reinterpret_cast<void*>(&cublasLtGetVersion))};
}

std::unique_ptr<Kernel> plan_gemm(const ops::Gemm& op, Device& device, const Card& card,
                                  const Blas& blas) {
  if (op.dtype == DType::fp8 && card.capability < 89)
    throw Unsupported("fp8 needs compute capability 8.9 or later");
  return std::make_unique<CublasGemm>(op, device, card, blas);
}

}  // namespace accelbench::cuda
