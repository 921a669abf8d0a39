#include <fmt/core.h>

#include "conformance/against_cpu.hpp"

namespace accelbench::conformance {
namespace {

using ops::Activation;
using ops::AdamW;
using ops::Gemm;
using ops::Reduce;

constexpr DType kBf16 = DType::bf16;
constexpr DType kFp32 = DType::fp32;
constexpr DType kFp8 = DType::fp8;

/// Each has kernels of its own.
struct ActivationKind {
  std::string name;
  Activation activation;
  bool gated;
};

std::vector<ActivationKind> activations() {
  return {{"gelu", Activation::gelu, false},
          {"silu", Activation::silu, false},
          {"geglu", Activation::gelu, true},
          {"swiglu", Activation::silu, true}};
}

std::vector<NamedOp> gemms() {
  return {
      {"bias_and_addend", Gemm{.m = 300, .n = 264, .k = 588, .bias = true, .adds = true}},
      {"input_gradient", Gemm{.m = 51, .n = 200, .k = 136, .w_transposed = true}},
      {"weight_gradient",
       Gemm{.m = 136, .n = 200, .k = 51, .x_transposed = true, .w_transposed = true}},
      {"weight_gradient_added_in_fp32", Gemm{.m = 136,
                                             .n = 72,
                                             .k = 400,
                                             .x_transposed = true,
                                             .w_transposed = true,
                                             .adds = true,
                                             .fp32_result = true}},
      {"fp32_transposed",
       Gemm{.dtype = kFp32, .m = 33, .n = 17, .k = 70, .x_transposed = true, .adds = true}},
      {"fp8_forward", Gemm{.dtype = kFp8,
                           .m = 144,
                           .n = 272,
                           .k = 528,
                           .bias = true,
                           .adds = true,
                           .scaled = true,
                           .fast_accum = true}},
      {"fp8_gradient",
       Gemm{.dtype = kFp8, .m = 144, .n = 272, .k = 528, .scaled = true, .x_is_gradient = true}},
      {"fp8_gradient_added_in_fp32", Gemm{.dtype = kFp8,
                                          .m = 272,
                                          .n = 144,
                                          .k = 528,
                                          .adds = true,
                                          .fp32_result = true,
                                          .scaled = true,
                                          .x_is_gradient = true}},
  };
}

std::vector<NamedOp> layer_ops() {
  const ops::SplitHeads grouped{kBf16, 14, 32, 8, 128, 7};
  const ops::SplitHeads unturned{kBf16, 5, 2, 2, 72};
  const ops::SplitHeads keys_only{kFp32, 6, 0, 1, 10, 3};
  const ops::Activate gated{kBf16, 7, 4304, Activation::silu, true, true, 2 * 4304};
  const ops::Activate odd_stride{kBf16, 3, 16, Activation::gelu, true, false, 35};
  const ops::Activate plain{kFp32, 3, 301, Activation::gelu};
  return {
      {"split_grouped", grouped},
      {"split_unturned", unturned},
      {"split_keys_only", keys_only},
      {"merge_grouped", ops::MergeHeads{grouped, true}},
      {"merge_unturned", ops::MergeHeads{unturned}},
      {"merge_keys_only", ops::MergeHeads{keys_only}},
      {"activate_gated", gated},
      {"activate_plain", plain},
      {"activate_odd_stride", odd_stride},
      {"activate_gated_backward", ops::ActivateBackward{gated}},
      {"activate_plain_backward", ops::ActivateBackward{plain}},
      {"layer_norm_backward", ops::LayerNormBackward{{kBf16, 9, 1152}, true}},
      {"layer_norm_backward_long", ops::LayerNormBackward{{kFp32, 3, 1031}}},
      {"embed_backward", ops::EmbedBackward{kBf16, kBf16, 300, 40, 50, 3}},
      {"embed_backward_fp32_table", ops::EmbedBackward{kBf16, kFp32, 33, 13, 100}},
      {"embed_backward_a_part", ops::EmbedBackward{kBf16, kFp32, 90, 40, 11, 1, {3, 1}}},
      {"cross_entropy_summarise",
       ops::CrossEntropy{kBf16, 12, 72, 1, ops::CrossEntropy::Phase::summarise, {3, 1}}},
      {"cross_entropy_finish",
       ops::CrossEntropy{kBf16, 12, 72, 0.25F, ops::CrossEntropy::Phase::finish, {3, 1}}},
      {"cross_entropy", ops::CrossEntropy{kBf16, 5, 128256, 0.25F}},
      {"cross_entropy_odd", ops::CrossEntropy{kFp32, 7, 1001}},
      {"squared_error", ops::SquaredError{kBf16, 1000, 0.5F}},
      {"cast_both_layouts", ops::CastFp8{kBf16, kFp8, 136, 264, true, true}},
      {"cast_gradient_transposed", ops::CastFp8{kBf16, DType::fp8_e5m2, 272, 16, false, true}},
      {"cast_odd_rows", ops::CastFp8{kBf16, kFp8, 3, 256}},
      {"cast_only_transposes", ops::CastFp8{kFp8, kFp8, 144, 136, false, true}},
  };
}

std::vector<NamedOp> updates() {
  return {
      {"sum", Reduce{kFp32, 40001, Reduce::Kind::sum}},
      {"squares", Reduce{kBf16, 17'000'008, Reduce::Kind::squares}},
      {"products", Reduce{kBf16, 777, Reduce::Kind::products}},
      {"amax", Reduce{kBf16, 50000, Reduce::Kind::amax}},
      {"sum_rows", ops::SumRows{kBf16, kFp32, 1000, 1160, true}},
      {"sum_rows_side_by_side", ops::SumRows{kBf16, kBf16, 1806, 72}},
      {"sum_a_prime_number_of_rows", ops::SumRows{kBf16, kFp32, 1031, 72}},
      {"sum_one_row", ops::SumRows{kFp32, kBf16, 1, 4099}},
      {"draw_normal", ops::DrawNormal{kFp32, 5000, Synthetic::named("normal", 0, 2, 1), true}},
      {"adamw_fp32", AdamW{kFp32, kFp32, kFp32, 3000}},
      {"adamw_master", AdamW{kBf16, kBf16, kFp32, 3000}},
      {"adamw_master_fp32_gradient", AdamW{kBf16, kFp32, kFp32, 3000}},
      {"adamw_bf16_unclipped", AdamW{.moment_dtype = kBf16, .elements = 5000, .clip = 0}},
  };
}

/// What finds an amax, or casts, on its way.
std::vector<NamedOp> fused_for_fp8() {
  std::vector<NamedOp> cases{
      {"layer_norm", ops::LayerNorm{.rows = 9, .cols = 1152, .finds_amax = true}},
      {"layer_norm_backward",
       ops::LayerNormBackward{{.rows = 9, .cols = 1152, .finds_amax = true}, true}},
      {"adamw_master", AdamW{.elements = 11 * AdamW::kRun, .finds_maxima = true}},
      {"adamw_fp32_gradient",
       AdamW{.gradient_dtype = kFp32, .elements = AdamW::kRun, .finds_maxima = true}},
      {"adamw_bf16",
       AdamW{.moment_dtype = kBf16, .elements = 19 * AdamW::kRun, .finds_maxima = true}},
      {"update_amaxes", ops::UpdateAmaxes{300, 2}},
      {"cast_activation_only_transposed",
       ops::CastActivation{.rows = 16, .cols = 24, .plain = false, .transposed = true}},
      {"cast_activation_odd_rows", ops::CastActivation{.rows = 3, .cols = 24, .gated = true}}};
  // Rows of one warp, of many, of two packets a thread on any card, and too long for registers.
  for (const auto& [rows, cols] : {std::pair(7, 72), {33, 4104}, {3, 8200}, {2, 16400}}) {
    for (const bool residual : {false, true}) {
      const ops::RmsNorm norm{.rows = rows, .cols = cols, .residual = residual, .finds_amax = true};
      const std::string name = fmt::format("rms_{}x{}{}", rows, cols, residual ? "_residual" : "");
      cases.push_back({name, norm});
      cases.push_back({name + "_backward", ops::RmsNormBackward{norm}});
    }
  }
  for (const auto& [name, activation, gated] : activations()) {
    for (const bool backward : {false, true}) {
      cases.push_back(
          {fmt::format("cast_{}{}", name, backward ? "_backward" : ""),
           ops::CastActivation{136, 152, activation, gated, backward, true, true, true}});
    }
  }
  return cases;
}

/// Each type has a kernel for whole packets, and one for single elements.
std::vector<NamedOp> in_every_packet() {
  std::vector<NamedOp> cases;
  for (const DType dtype : {kBf16, kFp32}) {
    for (const int64_t cols : {200, 203}) {
      const auto add = [&](const std::string& name, const ops::Op& op) {
        cases.push_back({fmt::format("{}_{}_{}", name, name_of(dtype), cols), op});
      };
      const ops::SplitHeads heads{dtype, 6, 2, 1, 2 * cols, 3};
      add("split", heads);
      add("merge", ops::MergeHeads{heads, true});
      for (const auto& [name, activation, gated] : activations()) {
        const ops::Activate op{dtype, 3, cols, activation, gated, true};
        add(name, op);
        add(name + "_backward", ops::ActivateBackward{op});
      }
      add("layer_norm_backward", ops::LayerNormBackward{{dtype, 3, cols}, true});
      add("embed_backward", ops::EmbedBackward{dtype, dtype, 70, cols, 20});
      add("cross_entropy", ops::CrossEntropy{dtype, 3, cols});
      add("sum_rows", ops::SumRows{dtype, kFp32, 131, cols});
      add("sum", Reduce{dtype, 101 * cols, Reduce::Kind::sum});
      add("squares", Reduce{dtype, 101 * cols, Reduce::Kind::squares});
      add("products", Reduce{dtype, 101 * cols, Reduce::Kind::products});
      add("amax", Reduce{dtype, 101 * cols, Reduce::Kind::amax});
    }
  }
  return cases;
}

std::string name_of_op(const testing::TestParamInfo<NamedOp>& each) { return each.param.name; }

INSTANTIATE_TEST_SUITE_P(TrainingGemms, ModelOp, testing::ValuesIn(gemms()), name_of_op);
INSTANTIATE_TEST_SUITE_P(TrainingLayers, ModelOp, testing::ValuesIn(layer_ops()), name_of_op);
INSTANTIATE_TEST_SUITE_P(TrainingUpdates, ModelOp, testing::ValuesIn(updates()), name_of_op);
INSTANTIATE_TEST_SUITE_P(TrainingFp8, ModelOp, testing::ValuesIn(fused_for_fp8()), name_of_op);
INSTANTIATE_TEST_SUITE_P(TrainingPackets, ModelOp, testing::ValuesIn(in_every_packet()),
                         name_of_op);

/// The mean weight after many updates from 1, each of which is far below half a bf16 step.
double mean_after_small_updates(DType moment_dtype, int updates, float rate) {
  const AdamW op{.moment_dtype = moment_dtype,
                 .elements = 4096,
                 .beta1 = 0,
                 .beta2 = 0,
                 .decay = 0,
                 .clip = 0};
  const auto stream = device().create_stream();
  std::vector<std::unique_ptr<Buffer>> buffers;
  Arguments arguments;
  for (const ops::Operand& operand : op.operands()) {
    arguments.push_back({buffers.emplace_back(device().allocate(operand.bytes() + 1)).get()});
    stream->fill(arguments.back(), 0, operand.bytes() + 1);
  }
  std::vector<uint16_t> values(op.elements, to_bf16(1));
  for (const int slot : {AdamW::kGradient, AdamW::kWeight})
    stream->write(arguments[slot], values.data(), op.elements * size_of(kBf16));
  const auto kernel = device().prepare(op);
  for (int update = 1; update <= updates; ++update) {
    const AdamW::Progress now{rate, 1, 1, static_cast<float>(update)};
    stream->write(arguments[AdamW::kProgress], &now, sizeof now);
    kernel->launch(*stream, arguments);
  }
  stream->read(values.data(), arguments[AdamW::kWeight], op.elements * size_of(kBf16));
  double sum = 0;
  for (const uint16_t value : values) sum += from_bf16(value);
  return sum / static_cast<double>(op.elements);
}

TEST(TrainingState, SmallUpdatesAddUpExactlyInTheMasterWeight) {
  EXPECT_EQ(mean_after_small_updates(kFp32, 256, 0x1p-13F), 1 - 0x1p-5);
}

TEST(TrainingState, SmallUpdatesAddUpOnAverageUnderStochasticRounding) {
  // Five standard errors of the mean.
  EXPECT_NEAR(mean_after_small_updates(kBf16, 256, 0x1p-13F), 1 - 0x1p-5, 9e-4);
}

}  // namespace
}  // namespace accelbench::conformance
