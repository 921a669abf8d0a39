#include <fmt/core.h>

#include <numeric>

#include "bench/memory_check.hpp"
#include "bench/op_check.hpp"
#include "conformance/conformance.hpp"
#include "core/error.hpp"

namespace accelbench::conformance {
namespace {

struct OpCase {
  std::string name;
  std::vector<ops::Op> ops;
  /// Whether a back end may lack it. It must then say so, rather than compute something else.
  bool optional = false;
  OpSequence::Indices indices;
};

void PrintTo(const OpCase& each, std::ostream* out) { *out << each.name; }

std::vector<OpCase> copy_cases() {
  std::vector<OpCase> cases;
  for (const int64_t bytes : {1, 15, 16, 4097, 3'000'001})
    cases.push_back({fmt::format("{}_bytes", bytes), {ops::Copy{bytes}}});
  return cases;
}

std::vector<OpCase> gemm_cases() {
  std::vector<OpCase> cases;
  for (const DType dtype : {DType::fp32, DType::tf32, DType::fp16, DType::bf16, DType::fp8}) {
    for (const auto& [m, n, k] : {std::array<int64_t, 3>{1, 1, 1},
                                  {7, 13, 29},
                                  {51, 1024, 4096},
                                  {129, 272, 144},
                                  {2049, 48, 528}}) {
      cases.push_back({fmt::format("{}_{}x{}x{}", name_of(dtype), m, n, k),
                       {ops::Gemm{dtype, m, n, k}},
                       dtype == DType::tf32 || dtype == DType::fp8});
    }
  }
  return cases;
}

/// pjrt has none, and not every card has fp8.
std::vector<OpCase> grouped_gemm_cases() {
  using Counts = std::vector<int32_t>;
  std::vector<OpCase> cases;
  for (auto [name, ends, n, k] :
       {std::tuple("one_row", Counts{1}, 32, 128),
        {"empty_experts", Counts{0, 0, 5, 0, 16, 0}, 288, 384},
        {"one_expert_has_all", Counts{0, 261, 0}, 96, 128},
        {"ragged", Counts{17, 64, 65, 1, 128, 129}, 64, 256},
        // Hopper's kernels need whole tiles of features.
        {"every_width", Counts{0, 5, 65, 81, 0, 97, 113, 129, 145, 161, 177, 193}, 256, 256},
        {"spare_rows", Counts{152, 24, 153, 137, 280, 25}, 512, 384},
        {"every_stage", Counts{390, 3}, 512, 896},
        {"every_stage_staggered", Counts{200, 70}, 256, 1280},
        {"many_experts", Counts(520, 1), 32, 128}}) {
    std::partial_sum(ends.begin(), ends.end(), ends.begin());
    for (const DType dtype : {DType::bf16, DType::fp8}) {
      for (const bool gated : {false, true}) {
        if (ends.size() > 100 && (gated || dtype == DType::fp8)) continue;
        cases.push_back({fmt::format("{}_{}{}", name, name_of(dtype), gated ? "_gated" : ""),
                         {ops::GroupedGemm{dtype, std::ssize(ends), ends.back(), n, k, gated}},
                         /*optional=*/true,
                         {{"ends", ends}}});
      }
    }
  }
  cases.push_back({"quantise", {ops::QuantiseBlocks{7, 384}}, /*optional=*/true});
  return cases;
}

std::vector<OpCase> rms_norm_cases() {
  std::vector<OpCase> cases;
  for (const DType dtype : {DType::bf16, DType::fp32}) {
    for (const auto& [rows, cols] : {std::array<int64_t, 2>{1, 1},
                                     {5, 72},
                                     {3, 1001},
                                     {2, 1027},
                                     {1500, 256},
                                     {51, 1024},
                                     {33, 4096},
                                     {2, 4104},
                                     {3, 8200},
                                     {2, 5003},
                                     {3, 40000}}) {
      for (const bool residual : {false, true}) {
        const ops::RmsNorm norm{dtype, rows, cols,
                                residual ? ops::Gain::one_plus : ops::Gain::plain, residual};
        cases.push_back(
            {fmt::format("{}_{}x{}{}", name_of(dtype), rows, cols, residual ? "_residual" : ""),
             {norm, ops::RmsNormBackward{norm}}});
      }
    }
  }
  return cases;
}

std::vector<OpCase> activate_cases() {
  std::vector<OpCase> cases;
  for (const DType dtype : {DType::bf16, DType::fp32}) {
    for (const auto& [rows, cols] : {std::array<int64_t, 2>{1, 1}, {3, 1001}, {51, 4096}}) {
      for (const auto activation : {ops::Activation::gelu, ops::Activation::silu}) {
        const ops::Activate gate{dtype, rows, cols, activation, /*gated=*/true};
        cases.push_back({fmt::format("{}_{}x{}_{}", name_of(dtype), rows, cols,
                                     activation == ops::Activation::gelu ? "gelu" : "silu"),
                         {gate, ops::ActivateBackward{gate}}});
      }
    }
  }
  return cases;
}

std::vector<OpCase> modulate_cases() {
  std::vector<OpCase> cases;
  for (const DType dtype : {DType::bf16, DType::fp32}) {
    for (const auto& [samples, tokens, cols] :
         {std::array<int64_t, 3>{1, 1, 1}, {3, 7, 1001}, {8, 50, 1024}}) {
      for (const bool gates : {false, true}) {
        ops::Modulate op{.dtype = dtype,
                         .rows = samples * tokens,
                         .cols = cols,
                         .samples = samples,
                         .stride = 3 * cols,
                         .gain = gates ? ops::Gain::plain : ops::Gain::one_plus,
                         .shifts = !gates,
                         .adds = gates};
        const std::string name = fmt::format("{}_{}x{}x{}_{}", name_of(dtype), samples, tokens,
                                             cols, gates ? "gate" : "norm");
        cases.push_back({name, {op}});
        // These checks take a gap in an output for a missed write.
        op.stride = cols;
        cases.push_back({name + "_backward", {ops::ModulateBackward{op}}});
      }
    }
  }
  return cases;
}

std::vector<OpCase> row_cases() {
  std::vector<OpCase> cases;
  for (const auto& [rows, cols] :
       {std::array<int64_t, 2>{3, 5}, {7, 1152}, {2, 1001}, {5, 16384}}) {
    cases.push_back({fmt::format("quantise_{}x{}", rows, cols), {ops::QuantiseRows{rows, cols}}});
    for (const DType dtype : {DType::bf16, DType::fp32}) {
      cases.push_back({fmt::format("layer_norm_{}_{}x{}", name_of(dtype), rows, cols),
                       {ops::LayerNorm{dtype, rows, cols}}});
    }
  }
  return cases;
}

/// Sliding windows: within a tile and across many, and one that leaves the first keys unseen.
void add_window_cases(std::vector<OpCase>& cases) {
  using ops::Mask;
  for (const auto& [queries, keys, window] : {std::array<int64_t, 3>{150, 150, 5},
                                              {203, 203, 37},
                                              {256, 256, 130},
                                              {70, 301, 45},
                                              {1, 700, 300}}) {
    for (const auto& [name, dtype, head_size, provider] :
         {std::tuple("64", DType::bf16, 64, ops::Provider::native),
          std::tuple("128", DType::bf16, 128, ops::Provider::automatic),
          std::tuple("vendor", DType::bf16, 128, ops::Provider::vendor),
          std::tuple("fp32", DType::fp32, 16, ops::Provider::automatic)}) {
      const ops::Attention attention{.dtype = dtype,
                                     .batch = 2,
                                     .queries = queries,
                                     .keys = keys,
                                     .heads = 2,
                                     .head_size = head_size,
                                     .mask = Mask::causal,
                                     .window = window,
                                     .for_backward = true,
                                     .provider = provider};
      cases.push_back({fmt::format("window_{}_{}", window, name),
                       {attention, ops::AttentionBackward{attention}},
                       /*optional=*/provider == ops::Provider::vendor});
    }
  }
  // Enough rows for the tallest blocks on each of an MI300X's 304 multiprocessors.
  for (const int64_t head_size : {64, 72, 128}) {
    cases.push_back({fmt::format("many_rows_{}_forward", head_size),
                     {ops::Attention{.batch = 37,
                                     .queries = 33,
                                     .keys = 70,
                                     .heads = 32,
                                     .kv_heads = 4,
                                     .head_size = head_size,
                                     .mask = Mask::causal,
                                     .provider = ops::Provider::native}}});
  }
}

std::vector<OpCase> attention_cases() {
  using ops::Mask;
  const std::vector<std::pair<const char*, ops::Attention>> shapes{
      {"grouped", {.batch = 2, .queries = 130, .keys = 130, .heads = 4, .kv_heads = 2}},
      {"causal", {.queries = 203, .keys = 203, .heads = 4, .kv_heads = 1, .mask = Mask::causal}},
      {"tall",
       {.batch = 11, .queries = 200, .keys = 200, .heads = 8, .kv_heads = 2, .mask = Mask::causal}},
      {"short_queries", {.queries = 11, .keys = 301, .heads = 8, .kv_heads = 1}},
      {"causal_suffix",
       {.queries = 64, .keys = 192, .heads = 2, .kv_heads = 2, .mask = Mask::causal}},
      {"two_blocks",
       {.queries = 51,
        .keys = 867,
        .heads = 6,
        .kv_heads = 2,
        .mask = Mask::two_blocks,
        .prefix = 817}},
      {"prefix",
       {.batch = 2,
        .queries = 147,
        .keys = 147,
        .heads = 2,
        .kv_heads = 1,
        .mask = Mask::prefix,
        .prefix = 70}},
  };
  std::vector<OpCase> cases;
  for (auto [name, attention] : shapes) {
    for (const int64_t head_size : {64, 72, 128, 256}) {
      attention.head_size = head_size;
      attention.for_backward = false;
      attention.provider = ops::Provider::native;
      cases.push_back({fmt::format("{}_{}_forward", name, head_size), {attention}});
      attention.for_backward = true;
      cases.push_back({fmt::format("{}_{}_both", name, head_size),
                       {attention, ops::AttentionBackward{attention}}});
      attention.provider = ops::Provider::vendor;
      cases.push_back({fmt::format("{}_{}_vendor", name, head_size),
                       {attention, ops::AttentionBackward{attention}},
                       /*optional=*/true});
    }
    attention.provider = ops::Provider::native;
    // Heads that are narrower than the kernels' tiles.
    for (const int64_t head_size : {40, 8, 88, 136, 200}) {
      if (head_size != 40 && attention.batch > 1) break;
      attention.head_size = head_size;
      cases.push_back({fmt::format("{}_{}_forward", name, head_size), {attention}});
    }
    ops::Attention odd = attention;
    attention.head_size = 72;
    attention.kv_capacity = attention.keys + 5;
    attention.settled_keys = attention.keys - attention.queries;
    cases.push_back({fmt::format("{}_in_a_cache", name), {attention}});
    // The rest run on the plain kernels, which have no path of their own for a large batch.
    odd.batch = attention.batch = std::min<int64_t>(attention.batch, 2);
    odd.head_size = 36;
    cases.push_back({fmt::format("{}_36_both", name), {odd, ops::AttentionBackward{odd}}});
    attention.dtype = DType::fp32;
    cases.push_back({fmt::format("{}_fp32", name), {attention}});
    attention.kv_capacity = 0;
    attention.provider = ops::Provider::automatic;
    cases.push_back(
        {fmt::format("{}_fp32_both", name), {attention, ops::AttentionBackward{attention}}});
  }
  add_window_cases(cases);
  // Enough tiles, of unequal lengths, for Hopper's persistent blocks to take several each.
  cases.push_back({"many_tiles_forward",
                   {ops::Attention{.batch = 5,
                                   .queries = 270,
                                   .keys = 290,
                                   .heads = 24,
                                   .kv_heads = 6,
                                   .head_size = 128,
                                   .mask = Mask::causal,
                                   .for_backward = true,
                                   .provider = ops::Provider::native}}});
  return cases;
}

class Op : public testing::TestWithParam<OpCase> {};

TEST_P(Op, MatchesTheReferenceWhenReplayed) {
  std::optional<OpSequence> sequence;
  try {
    sequence.emplace(device(), GetParam().ops, 2, GetParam().indices);
  } catch (const Unsupported& problem) {
    if (GetParam().optional) GTEST_SKIP() << problem.what();
    FAIL() << "unsupported: " << problem.what();
  }
  sequence->enqueue(2);
  sequence->tune();
  const auto captured = sequence->stream().capture([&] { sequence->enqueue(2); });
  sequence->poison_outputs();
  sequence->stream().replay(*captured);
  sequence->stream().synchronize();

  const Check check = check_outputs(*sequence);
  EXPECT_EQ(check.problem, "");
  EXPECT_GT(check.compared, 0);
  RecordProperty("share_of_limit",
                 fmt::format("{:.2f}", check.limit > 0 ? check.error / check.limit : 0));

  const Kernel* tuned = sequence->steps().back().kernel;
  for (Kernel* variant : sequence->steps().back().kernel->variants()) {
    if (variant == tuned) break;
    sequence->poison_outputs();
    for (const OpSequence::Step& step : sequence->steps()) {
      for (const Arguments& arguments : step.arguments)
        (step.kernel == tuned ? variant : step.kernel)->launch(sequence->stream(), arguments);
    }
    EXPECT_EQ(check_outputs(*sequence, {.budget = ops::Effort{}.budget / 16}).problem, "")
        << variant->implementation().canonical();
  }

  // The top exponent bit of a first element, which every sample has.
  const OpSequence::Tensor& last = sequence->tensors().back();
  flip_bit(sequence->stream(), last.of_call(1).at(size_of(last.operand.dtype) - 1), 6);
  EXPECT_NE(check_outputs(*sequence, {.budget = 1}).problem, "");
}

std::string name_of_case(const testing::TestParamInfo<OpCase>& info) { return info.param.name; }

INSTANTIATE_TEST_SUITE_P(Copy, Op, testing::ValuesIn(copy_cases()), name_of_case);
INSTANTIATE_TEST_SUITE_P(Gemm, Op, testing::ValuesIn(gemm_cases()), name_of_case);
INSTANTIATE_TEST_SUITE_P(Grouped, Op, testing::ValuesIn(grouped_gemm_cases()), name_of_case);
INSTANTIATE_TEST_SUITE_P(RmsNorm, Op, testing::ValuesIn(rms_norm_cases()), name_of_case);
INSTANTIATE_TEST_SUITE_P(Activate, Op, testing::ValuesIn(activate_cases()), name_of_case);
INSTANTIATE_TEST_SUITE_P(Modulate, Op, testing::ValuesIn(modulate_cases()), name_of_case);
INSTANTIATE_TEST_SUITE_P(Rows, Op, testing::ValuesIn(row_cases()), name_of_case);
INSTANTIATE_TEST_SUITE_P(Attention, Op, testing::ValuesIn(attention_cases()), name_of_case);

TEST(LongAttention, IsRightAcrossBlocksOfQueries) {
  if (!is_pjrt()) GTEST_SKIP() << "the other cases already span this back end's blocks";
  const ops::Attention op{.batch = 2,
                          .queries = 1100,
                          .keys = 1100,
                          .heads = 2,
                          .head_size = 8,
                          .mask = ops::Mask::causal,
                          .for_backward = true};
  OpSequence sequence(device(), {op, ops::AttentionBackward{op}}, 1);
  sequence.enqueue(1);
  EXPECT_EQ(check_outputs(sequence).problem, "");
}

TEST(Synthesize, GivesTheSameBytesAsTheHost) {
  constexpr int64_t kCount = 100'003;
  const Synthetic values = Synthetic::named("weight", 3, 0.125F, 1);
  const auto stream = device().create_stream();
  for (const DType dtype : {DType::fp32, DType::fp16, DType::bf16, DType::fp8, DType::byte}) {
    const int64_t bytes = kCount * size_of(dtype);
    std::vector<std::byte> expected(bytes);
    if (dtype == DType::byte) values.write_bytes(0, expected.data(), bytes);
    for (int64_t i = 0; dtype != DType::byte && i < kCount; ++i) {
      const float value = values.value(i);
      encode(dtype, &value, &expected[i * size_of(dtype)], 1);
    }
    const auto buffer = device().allocate(bytes);
    device().prepare(ops::Synthesize{dtype, kCount, values})->launch(*stream, {{buffer.get()}});
    std::vector<std::byte> made(bytes);
    stream->read(made.data(), {buffer.get()}, bytes);
    EXPECT_TRUE(made == expected) << name_of(dtype);
  }
}

}  // namespace
}  // namespace accelbench::conformance
