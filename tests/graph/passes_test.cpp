#include "graph/passes.hpp"

#include <random>

#include "device/backend.hpp"
#include "device/loader.hpp"
#include "device/stream.hpp"
#include "graph/builders.hpp"
#include "graph/executable.hpp"
#include "support/messages.hpp"

namespace accelbench::graph {
namespace {

using ops::Activation;
using ops::Linear;
using testing::ElementsAre;

std::vector<std::string> op_names(const Graph& graph) {
  std::vector<std::string> names;
  for (const Node& node : graph.nodes) names.emplace_back(ops::name_of(*node.op()));
  return names;
}

TEST(Builders, NameTheRuleAndTheValueWhenTheyRefuse) {
  Graph graph;
  const Tensor x = graph.tensor(DType::bf16, 4, 16);
  const Tensor w = graph.tensor(DType::bf16, 8, 16);
  const auto refusal = [](auto call) { return message_of<std::invalid_argument>(call); };
  EXPECT_EQ(refusal([&] { gemm(graph, x, w.part(0, 16, 8)); }),
            "gemm: x's K, like w's, must be 8, not 16");
  EXPECT_EQ(refusal([&] { gemm(graph, convert(graph, x, DType::fp32), w); }),
            "gemm: x must be bf16, not fp32");
  EXPECT_EQ(refusal([&] { gemm(graph, x, w, {.bias = x.part(0, 1, 9)}); }),
            "gemm: bias must have 8 elements, not 9");
  EXPECT_EQ(refusal([&] { gemm(graph, x.columns(0, 8), w.part(0, 16, 8)); }),
            "gemm: x must be dense, not have a stride of 16");
  EXPECT_EQ(refusal([&] { attention(graph, {.head_size = 6}, {x, x, x}); }),
            "attention: q's columns must be a multiple of 6, not 16");
  EXPECT_EQ(refusal([&] { gemm(graph, x, w); }), "");
}

/// A graph in fp32 on the CPU, whose result the first two passes must not change.
class Passes : public testing::Test {
 protected:
  Tensor seeded(int64_t rows, int64_t cols, Kind kind = Kind::weight) {
    const Tensor made = arena_.take(DType::fp32, rows, cols, kind);
    const Synthetic values = Synthetic::named("operand", seed_++, 0.5F);
    run_once(*device_, *stream_, ops::Synthesize{made.dtype, made.elements(), values},
             {made.place});
    return made;
  }

  /// Returns the graph after the passes.
  Graph optimised(const Tensor& result) {
    graph_.name("result", 0, result);
    Graph fast = graph_;
    fuse_linear_layers(fast);
    run_once(*device_, *stream_, fold_constants(fast, arena_));
    Graph plain = graph_;
    EXPECT_THAT(result_of(fast), testing::Pointwise(testing::FloatNear(1e-4F), result_of(plain)));
    return fast;
  }

  std::vector<float> result_of(Graph& graph) {
    drop_dead_ops(graph);
    const Tensor memory = arena_.take(DType::byte, 1, plan_memory(graph).bytes);
    stream_->fill(memory.place, kPoisonByte, memory.bytes());
    place(graph, memory.place);
    const auto executable = compile(*device_, graph);
    executable->run(*stream_, 0);
    const Tensor& result = graph.named("result");
    return read_floats(*stream_, result.place, result.dtype, result.elements());
  }

  std::unique_ptr<Backend> backend_ = load_backend("cpu");
  std::unique_ptr<Device> device_ = backend_->open(0);
  Arena arena_{device_.get()};
  std::unique_ptr<Stream> stream_ = device_->create_stream();
  int64_t seed_ = 0;
  Graph graph_;
  Tensor x_ = seeded(6, 16, Kind::input);
};

TEST_F(Passes, FuseAGatedMlpAndAddToItsResidualInPlace) {
  const Tensor h = gemm(graph_, x_, seeded(16, 16), {.bias = seeded(1, 16)});
  const Tensor normed = rms_norm(graph_, h, seeded(1, 16), ops::Gain::one_plus, 1e-3F);
  const Tensor gated =
      activate(graph_, gemm(graph_, normed, seeded(64, 16)), Activation::gelu, true);
  const Graph fast = optimised(gemm(graph_, gated, seeded(16, 32), {.addend = h}));

  ASSERT_THAT(op_names(fast), ElementsAre("linear", "linear", "linear"));
  EXPECT_TRUE(fast.nodes[1].as<Linear>()->normalise && fast.nodes[1].as<Linear>()->gated);
  EXPECT_EQ(fast.nodes[2].tensors[Linear::kY].place,
            fast.nodes[2].tensors[Linear::kResidual].place);
}

TEST_F(Passes, LeaveAloneAResultThatIsReadTwice) {
  const Tensor h = gemm(graph_, x_, seeded(16, 16));
  const Tensor y =
      gemm(graph_, activate(graph_, h, Activation::silu, false), seeded(16, 16), {.addend = h});
  const Graph fast = optimised(affine(graph_, y, {.residual = h}));
  EXPECT_THAT(op_names(fast), ElementsAre("linear", "activate", "linear", "affine"));
}

TEST_F(Passes, LeaveAloneANamedResult) {
  const Tensor h = gemm(graph_, x_, seeded(16, 16));
  graph_.name("h", 0, h);
  EXPECT_THAT(op_names(optimised(activate(graph_, h, Activation::silu, false))),
              ElementsAre("linear", "activate"));
}

TEST_F(Passes, LeaveAloneAGemmOfTwoActivations) {
  EXPECT_THAT(op_names(optimised(gemm(graph_, x_, x_))), ElementsAre("gemm"));
}

TEST_F(Passes, WriteKeysAndValuesStraightIntoTheCache) {
  const Tensor keys = convert(graph_, seeded(2 * 9, 8), DType::fp32);
  const Tensor values = convert(graph_, seeded(2 * 9, 8), DType::fp32);
  const auto [q, k, v] = split_heads(graph_, gemm(graph_, x_, seeded(32, 16)), seeded(3, 8), 1, 8);
  copy(graph_, k, keys.tokens({4, 3, 9}));
  copy(graph_, v, values.tokens({4, 3, 9}));
  const Heads seen{q, keys.tokens({0, 7, 9}), values.tokens({0, 7, 9})};
  const Graph fast = optimised(attention(graph_, {.batch = 2, .head_size = 8}, seen).output);

  ASSERT_THAT(op_names(fast), ElementsAre("copy_rows", "copy_rows", "linear", "attention"));
  EXPECT_EQ(fast.nodes[3].as<ops::Attention>()->settled_keys, 4);
  EXPECT_EQ(fast.nodes[3].as<ops::Attention>()->kv_capacity, 9);
}

TEST_F(Passes, MergeTwoLayersAroundAConstant) {
  const Tensor joined = graph_.tensor(DType::fp32, 6, 40);
  copy(graph_, gemm(graph_, x_, seeded(32, 16), {.bias = seeded(1, 32)}), joined.columns(0, 32));
  copy(graph_, seeded(1, 8).repeated(6), joined.columns(32, 8));
  const Graph fast = optimised(gemm(graph_, joined, seeded(24, 40), {.bias = seeded(1, 24)}));
  ASSERT_THAT(op_names(fast), ElementsAre("linear"));
  EXPECT_EQ(fast.nodes[0].as<Linear>()->k, 16);
}

TEST_F(Passes, ComputeAnAdaptiveNormsVectorsAheadAndFoldItsShift) {
  const Tensor hidden =
      activate(graph_, gemm(graph_, seeded(2, 8), seeded(8, 8)), Activation::silu, false);
  const Tensor vectors = gemm(graph_, hidden, seeded(32, 8), {.bias = seeded(1, 32)});
  const Tensor normed = rms_norm(graph_, x_, vectors.part(32, 1, 16), ops::Gain::one_plus, 1e-3F);
  const Tensor shifted = affine(graph_, normed, {.bias = vectors.part(48, 1, 16)});
  const Graph fast = optimised(gemm(graph_, shifted, seeded(24, 16), {.bias = seeded(1, 24)}));
  ASSERT_THAT(op_names(fast), ElementsAre("rms_norm", "linear"));
  EXPECT_EQ(fast.nodes[0].tensors[ops::RmsNorm::kWeight].kind, Kind::weight);
}

TEST_F(Passes, LeaveAloneAConstantThatIsLaterChangedInPlace) {
  const Tensor h = gemm(graph_, seeded(6, 8), seeded(16, 8));
  affine(graph_, x_, {.residual = h, .into = h});
  EXPECT_THAT(op_names(optimised(h)), ElementsAre("linear", "affine"));
}

TEST(MemoryPlan, NeverOverlapsTensorsThatLiveTogether) {
  std::mt19937 random(1);
  Graph graph;
  std::vector<Tensor> tensors;
  std::vector<size_t> last_use;
  int64_t all_bytes = 0;
  for (size_t node = 0; node < 300; ++node) {
    tensors.push_back(graph.tensor(DType::bf16, 1, static_cast<int64_t>(1 + random() % 5000)));
    last_use.push_back(node);
    all_bytes += tensors.back().bytes();
    const size_t earlier = node - random() % std::min<size_t>(node + 1, 40);
    last_use[earlier] = node;
    graph.add({Await{}, {tensors.back(), tensors[earlier]}});
  }
  const int64_t bytes = plan_memory(graph).bytes;
  place(graph, {});

  const auto placed = [&](size_t index) { return graph.nodes[index].tensors[0]; };
  for (size_t a = 0; a < tensors.size(); ++a) {
    EXPECT_LE(placed(a).place.offset + placed(a).bytes(), bytes);
    for (size_t b = a + 1; b <= last_use[a]; ++b) EXPECT_FALSE(placed(a).overlaps(placed(b)));
  }
  EXPECT_LT(bytes, all_bytes / 4);
}

TEST(MemoryPlan, KeepsAStageThatMayStartEarlyApart) {
  for (const bool early : {false, true}) {
    Graph graph;
    for (const char* stage : {"first", "second"}) {
      graph.begin_stage(stage);
      zero(graph, graph.tensor(DType::bf16, 4, 64));
    }
    graph.stages[1].may_start_early = early;
    plan_memory(graph);
    place(graph, {});
    EXPECT_EQ(graph.nodes[0].tensors[0].overlaps(graph.nodes[1].tensors[0]), !early);
  }
}

TEST(MemoryPlan, RefusesOneNameForTwoTensorsThatLiveTogether) {
  Graph graph;
  const Tensor first = graph.tensor(DType::bf16, 4, 64);
  graph.name("x", 0, first);
  graph.name("x", 0, convert(graph, first, DType::bf16));
  EXPECT_THAT(message_of<std::invalid_argument>([&] { plan_memory(graph); }),
              HasSubstr("the last of its name"));
}

}  // namespace
}  // namespace accelbench::graph
