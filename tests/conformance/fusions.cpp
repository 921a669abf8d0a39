#include "conformance/fusions.hpp"

#include <cstdlib>

#include "core/synthetic.hpp"
#include "device/loader.hpp"
#include "device/stream.hpp"

namespace accelbench::conformance {
namespace {

using ops::Linear;

std::vector<float> values_of(const Synthetic& formula, int64_t count) {
  std::vector<float> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = formula.value(i);
  return values;
}

/// With Hopper's kernels, which a build or the user may leave out, a whole H100 or H200 has one for
/// every fusion here. Smaller cards have some.
bool has_every_fusion(Device& device) {
  ops::Attention native{.queries = 128, .keys = 128, .heads = 1, .kv_heads = 1, .head_size = 128};
  native.provider = ops::Provider::native;
  return device.info().details.is("compute_capability", "9.0") &&
         device.info().details.integer("multiprocessors") >= 132 &&
         !device.prepare(native)->implementation().is("kernel", "native, portable");
}

graph::Graph graph_of(const std::vector<OpCall>& calls) {
  graph::Graph graph;
  for (const auto& [op, arguments] : calls) {
    std::vector<graph::Tensor> tensors;
    for (const ops::Operand& operand : ops::operands_of(op))
      tensors.push_back({operand.dtype, 1, operand.elements, arguments.at(tensors.size()),
                         graph::Kind::temporary});
    graph.add(op, tensors);
  }
  return graph;
}

/// What the device makes of the graph, with a refusal unless that is one kernel for all of it.
graph::Fusion fusion_of(const graph::Graph& graph) {
  const graph::Compiler* compiler = device().compiler();
  graph::Fusion fusion =
      compiler != nullptr ? compiler->find_fusion(graph, graph.all()) : graph::Fusion{};
  if (fusion.refusal.empty() && fusion.nodes != graph.nodes.size())
    fusion.refusal = "it has no such pattern";
  return fusion;
}

}  // namespace

View FusedCalls::filled(const std::string& name, int64_t count, float scale, DType dtype) {
  return holding(values_of(Synthetic::named(name, 0, scale), count), dtype);
}

View FusedCalls::holding(const std::vector<float>& values, DType dtype) {
  const int64_t bytes = std::ssize(values) * size_of(dtype);
  const View view{buffers_.emplace_back(device_.allocate(bytes)).get()};
  write_floats(*stream_, view, dtype, values);
  return view;
}

View FusedCalls::integers(const std::vector<int32_t>& values) {
  const int64_t bytes = std::ssize(values) * size_of(DType::int32);
  const View view{buffers_.emplace_back(device_.allocate(bytes)).get()};
  stream_->write(view, values.data(), bytes);
  stream_->synchronize();
  return view;
}

View FusedCalls::input(int64_t count, const Centres& centres) {
  const View view = filled("input", count, 1);
  fill_input_ = [=, this](const std::string& name) {
    std::vector<float> values = values_of(Synthetic::named(name), count);
    for (int64_t i = 0; i < count; ++i) values[i] += centres(i);
    write_floats(*stream_, view, DType::bf16, values);
  };
  return view;
}

Arguments& FusedCalls::add_linear(const Linear& op, View x, View w, View y) {
  Arguments& arguments = add(op, Arguments(Linear::kValues + 1));
  arguments[Linear::kX] = x;
  arguments[Linear::kW] = w;
  arguments[Linear::kY] = y;
  return arguments;
}

std::vector<std::vector<float>> FusedCalls::run(const std::string& input_name,
                                                const std::function<void(Stream&)>& enqueue) {
  fill_input_(input_name);
  for (const auto& [view, count, dtype] : results_)
    stream_->fill(view, kPoisonByte, count * size_of(dtype));
  enqueue(*stream_);
  std::vector<std::vector<float>> results;
  results.reserve(results_.size());
  for (const auto& [view, count, dtype] : results_)
    results.push_back(read_floats(*stream_, view, dtype, count));
  return results;
}

void Fusion::SetUp() {
  if (device().info().is_host || is_pjrt()) GTEST_SKIP() << "the back end has no fusions";
  GetParam().build(calls_);
  graph_ = graph_of(calls_.calls());
  const graph::Fusion fusion = fusion_of(graph_);
  if (fusion.refusal.empty()) {
    fused_ = fusion.plan();
    return;
  }
  ASSERT_FALSE(has_every_fusion(device())) << "no longer fused: " << fusion.refusal;
  GTEST_SKIP() << "the device runs these calls one by one: " << fusion.refusal;
}

std::vector<std::vector<float>> Fusion::run(const std::string& input) {
  return calls_.run(input, [this](Stream& stream) { fused_->launch(stream, {}); });
}

TEST_P(Fusion, MatchesTheCallsOneByOneOnTheCpu) {
  const auto cpu = load_backend("cpu")->open(0);
  FusedCalls reference(*cpu);
  GetParam().build(reference);
  for (const char* input : {"first", "second"}) {
    const auto expected = reference.run(input, [&](Stream& stream) {
      for (const OpCall& call : reference.calls()) {
        const auto kernel = cpu->prepare(call.op);
        kernel->launch(stream, call.arguments);
        stream.synchronize();
      }
    });
    const auto got = run(input);
    const double tolerance = GetParam().roundings * ops::rounding_tolerance(DType::bf16);
    for (size_t i = 0; i < got.size(); ++i)
      EXPECT_EQ(first_difference(got[i], expected[i], tolerance), "") << input << ", result " << i;
  }
}

TEST_P(Fusion, RepeatsBitForBitWhateverRanBefore) {
  const auto first = run("first");
  for (int between = 0; between < 8; ++between) {
    for (int i = 0; i < between; ++i) EXPECT_FALSE(run("second") == first);
    EXPECT_TRUE(run("first") == first) << "after " << between << " other launches";
  }
}

TEST_P(Fusion, IsRefusedForCallsThatAreWiredOtherwise) {
  if (GetParam().takes_any_wiring) return;
  const bool is_gated = std::holds_alternative<ops::Modulate>(calls_.calls().back().op);
  for (const int slot : {0, is_gated ? int{ops::Modulate::kResidual} : Linear::kResidual}) {
    std::vector<OpCall> calls = calls_.calls();
    View& read = calls.back().arguments[slot];
    if (read.buffer == nullptr) continue;
    read = calls.front().arguments.front();
    EXPECT_NE(fusion_of(graph_of(calls)).refusal, "");
  }
}

}  // namespace accelbench::conformance
