#include "conformance/chains.hpp"

#include "core/synthetic.hpp"
#include "device/floats.hpp"
#include "device/loader.hpp"

namespace accelbench::conformance {
namespace {

using ops::Linear;

void write(Stream& stream, View to, const Synthetic& formula, int64_t count, DType dtype) {
  std::vector<float> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = formula.value(i);
  write_floats(stream, to, dtype, values);
}

}  // namespace

View ChainCalls::filled(const std::string& name, int64_t count, float scale, DType dtype) {
  const View view{buffers_.emplace_back(device_.allocate(count * size_of(dtype))).get()};
  write(*stream_, view, Synthetic::named(name, 0, scale), count, dtype);
  return view;
}

View ChainCalls::input(int64_t count, float centre) {
  const View view = filled("input", count, 1);
  fill_input_ = [=, this](const std::string& name) {
    write(*stream_, view, Synthetic::named(name, 0, 1, centre), count, DType::bf16);
  };
  return view;
}

Arguments& ChainCalls::add_linear(const Linear& op, View x, View w, View y) {
  Arguments& arguments = add(op, Arguments(Linear::kValues + 1));
  arguments[Linear::kX] = x;
  arguments[Linear::kW] = w;
  arguments[Linear::kY] = y;
  return arguments;
}

std::vector<std::vector<float>> ChainCalls::run(const std::string& input_name,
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

void Chain::SetUp() {
  if (device().info().is_host || is_forward_only()) GTEST_SKIP() << "the back end has no chains";
  GetParam().build(calls_);
  chain_ = device().prepare_chain(calls_.calls());
  if (!chain_) GTEST_SKIP() << "the device runs these calls one by one";
}

std::vector<std::vector<float>> Chain::run(const std::string& input) {
  return calls_.run(input, [this](Stream& stream) { chain_->launch(stream, {}); });
}

TEST_P(Chain, MatchesTheCallsOneByOneOnTheCpu) {
  const auto cpu = load_backend("cpu")->open(0);
  ChainCalls reference(*cpu);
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

TEST_P(Chain, RepeatsBitForBitWhateverRanBefore) {
  const auto first = run("first");
  for (int between = 0; between < 8; ++between) {
    for (int i = 0; i < between; ++i) EXPECT_FALSE(run("second") == first);
    EXPECT_TRUE(run("first") == first) << "after " << between << " other launches";
  }
}

TEST_P(Chain, IsRefusedForCallsThatAreWiredOtherwise) {
  for (const int slot : {Linear::kX, Linear::kResidual}) {
    std::vector<OpCall> calls = calls_.calls();
    View& read = calls.back().arguments[slot];
    if (read.buffer == nullptr) continue;
    read = calls.front().arguments.front();
    EXPECT_EQ(device().prepare_chain(calls), nullptr);
  }
}

}  // namespace accelbench::conformance
