#pragma once

// The portable ways to run a Linear op and attention, for the autotuner to choose among. `make`
// gives the back end's Kernel for anything that has an `enqueue`.

#include "backends/gpu/kernels.hpp"
#include "graph/executable.hpp"

namespace accelbench::gpu {

using Kernels = std::vector<std::unique_ptr<Kernel>>;

/// The vendor's GEMM, and then one kernel for the epilogue, unless the GEMM can do it all.
class LibraryLinear final : public Kernel {
  using Linear = ops::Linear;

 public:
  /// `epilogue` is null if `is_one_gemm`.
  LibraryLinear(Device& device, const Linear& op, std::unique_ptr<Kernel> epilogue)
      : gemm_(device.prepare(ops::Gemm{.dtype = op.dtype,
                                       .m = op.m,
                                       .n = op.n,
                                       .k = op.k,
                                       .bias = !epilogue && op.bias,
                                       .adds = !epilogue && op.residual_rows > 0})),
        epilogue_(std::move(epilogue)),
        product_(epilogue_ ? device.allocate(op.m * op.n * size_of(op.result_dtype())) : nullptr) {}

  static bool is_one_gemm(const Linear& op) {
    return op.dtype == DType::bf16 &&
           op == Linear{.m = op.m,
                        .n = op.n,
                        .k = op.k,
                        .bias = op.bias,
                        .residual_rows = op.residual_rows > 0 ? op.m : 0};
  }

  void launch(Stream& stream, const Arguments& arguments) override {
    gemm_->launch(stream, of_gemm(arguments));
    if (!epilogue_) return;
    Arguments of_epilogue = arguments;
    of_epilogue[LinearEpilogue::kProduct] = {product_.get()};
    epilogue_->launch(stream, of_epilogue);
  }

  void tune(Stream& stream, std::span<const Arguments> rotation) override {
    std::vector<Arguments> of_each;
    for (const Arguments& arguments : rotation) of_each.push_back(of_gemm(arguments));
    gemm_->tune(stream, of_each);
  }

  bool is_reproducible() const override { return gemm_->is_reproducible(); }

  Fields implementation() const override {
    return {{"kernel", gemm_->implementation().text("kernel") +
                           (epilogue_ ? ", then a portable epilogue" : "")}};
  }

 private:
  Arguments of_gemm(const Arguments& arguments) const {
    Arguments places(ops::Gemm::kWAmax + 1);
    places[ops::Gemm::kX] = arguments[Linear::kX];
    places[ops::Gemm::kW] = arguments[Linear::kW];
    places[ops::Gemm::kY] = epilogue_ ? View{product_.get()} : arguments[Linear::kY];
    places[ops::Gemm::kBias] = arguments[Linear::kBias];
    places[ops::Gemm::kAddend] = arguments[Linear::kResidual];
    return places;
  }

  std::unique_ptr<Kernel> gemm_;
  std::unique_ptr<Kernel> epilogue_;
  std::unique_ptr<Buffer> product_;
};

template <typename Make>
Kernels portable_variants(Device& device, const ops::Linear& op, int multiprocessors, Make make) {
  Kernels kernels;
  const bool fuses = has_fused_epilogue(op);
  if (fuses) {
    for (const SkinnyLinear& each : skinny_tilings(op, multiprocessors))
      kernels.push_back(make(each));
  }
  if (LibraryLinear::is_one_gemm(op)) {
    kernels.push_back(std::make_unique<LibraryLinear>(device, op, nullptr));
  } else if (fuses && !op.weight_only) {
    kernels.push_back(std::make_unique<LibraryLinear>(device, op, make(LinearEpilogue{op})));
  } else if (kernels.empty()) {
    kernels.push_back(graph::plan_by_definition(device, op));
  }
  return kernels;
}

template <typename Make>
Kernels portable_variants(const ops::PagedAttention& op, int multiprocessors, Make make) {
  Kernels kernels;
  for (const PagedSplits& each : page_splits(op, multiprocessors)) kernels.push_back(make(each));
  if (kernels.empty()) kernels.push_back(make(op));
  return kernels;
}

template <typename Make>
Kernels portable_variants(const ops::GroupedGemm& op, Make make) {
  Kernels kernels;
  for (const GroupedTiling& each : grouped_tilings(op)) kernels.push_back(make(each));
  return kernels;
}

/// Adds them to `kernels`.
template <typename Make>
void add_portable_variants(Kernels& kernels, const ops::Attention& op, const Card& card,
                           Make make) {
  kernels.push_back(make(op));
  for (const SplitAttention& each : key_splits(op, card.multiprocessors))
    kernels.push_back(make(each));
}

template <typename Make>
void add_portable_variants(Kernels& kernels, const ops::AttentionBackward& op, const Card& card,
                           Make make) {
  // A vendor's kernel has fp32 sums of `d_q`, and a second copy would take as much memory again.
  const bool has_sums = !kernels.empty();
  for (const DividedBackward& each : divisions_of(op, card)) {
    if (!each.by_atomics || !has_sums) kernels.push_back(make(each));
  }
}

}  // namespace accelbench::gpu
