// Decoder layers as one kernel, against the same calls made one by one on the CPU.

#include "conformance/against_cpu.hpp"
#include "core/synthetic.hpp"
#include "device/chain.hpp"
#include "device/loader.hpp"

namespace accelbench::conformance {
namespace {

using ops::Linear;

constexpr int64_t kWidth = 1024;
constexpr int64_t kHeadSize = 256;
constexpr int64_t kHeads = 8;
constexpr int64_t kMlp = 4096;
/// Odd, so that one launch leaves the next in another state.
constexpr int64_t kLayers = 3;

struct Lengths {
  int64_t prefix;
  int64_t tokens;
};

class Layers {
 public:
  Layers(Device& device, Lengths lengths)
      : device_(device),
        stream_(device.create_stream()),
        m_(lengths.tokens),
        prefix_(lengths.prefix),
        weights_(filled("weights", 3 * kMlp * kWidth, 1.0F / 16)),
        rotation_(filled("rotation", m_ * kHeadSize, 1, DType::fp32)),
        x_(filled("x", m_ * kWidth, 1)),
        y_(filled("y", m_ * kWidth, 1)) {
    for (int64_t layer = 0; layer < kLayers; ++layer) add_layer(layer);
  }

  const std::vector<OpCall>& calls() const { return calls_; }

  /// The last layer's output and each layer's new keys and values, from the input of this name.
  std::vector<std::vector<float>> run(const std::string& input,
                                      const std::function<void(Stream&)>& enqueue) {
    write(x_, input, m_ * kWidth, 1, DType::bf16);
    for (const auto& [view, count] : results_) stream_->fill(view, kPoisonByte, 2 * count);
    enqueue(*stream_);
    std::vector<std::vector<float>> results;
    for (const auto& [view, count] : results_) {
      std::vector<std::byte> bytes(2 * count);
      stream_->read(bytes.data(), view, 2 * count);
      decode(DType::bf16, bytes.data(), results.emplace_back(count).data(), count);
    }
    return results;
  }

 private:
  void write(View to, const std::string& name, int64_t count, float scale, DType dtype) {
    const Synthetic formula = Synthetic::named(name, 0, scale);
    std::vector<float> values(count);
    for (int64_t i = 0; i < count; ++i) values[i] = formula.value(i);
    std::vector<std::byte> bytes(count * size_of(dtype));
    encode(dtype, values.data(), bytes.data(), count);
    stream_->write(to, bytes.data(), std::ssize(bytes));
  }

  View filled(const std::string& name, int64_t count, float scale, DType dtype = DType::bf16) {
    const View view{buffers_.emplace_back(device_.allocate(count * size_of(dtype))).get()};
    write(view, name, count, scale, dtype);
    return view;
  }

  /// Each matrix starts elsewhere in one run of weights.
  Arguments& add_linear(const Linear& op, View x, View y, View residual = {}) {
    Arguments arguments(Linear::kValues + 1);
    arguments[Linear::kX] = x;
    arguments[Linear::kW] = weights_.at(std::ssize(calls_) * 1280);
    arguments[Linear::kResidual] = residual;
    arguments[Linear::kY] = y;
    return calls_.emplace_back(op, arguments).arguments;
  }

  void add_layer(int64_t layer) {
    const int64_t all = prefix_ + m_;
    const View x = layer == 0 ? x_ : y_;
    const View q = filled("q", m_ * kHeads * kHeadSize, 1);
    const View mixed = filled("mixed", m_ * kHeads * kHeadSize, 1);
    const View hidden = filled("hidden", m_ * kMlp, 1);
    // Large enough that attention counts for as much as the rest of the layer.
    const View keys = filled("keys" + std::to_string(layer), all * kHeadSize, 2);
    const View values = filled("values" + std::to_string(layer), all * kHeadSize, 8);

    Arguments& qkv = add_linear({.m = m_,
                                 .n = (kHeads + 2) * kHeadSize,
                                 .k = kWidth,
                                 .normalise = true,
                                 .kv_cols = kHeadSize,
                                 .positions = m_,
                                 .head_size = kHeadSize,
                                 .kv_rows = ops::Rows::within(m_, all, kHeadSize)},
                                x, q);
    qkv[Linear::kRotation] = rotation_;
    qkv[Linear::kKeys] = keys.at(2 * prefix_ * kHeadSize);
    qkv[Linear::kValues] = values.at(2 * prefix_ * kHeadSize);
    for (const int slot : {Linear::kKeys, Linear::kValues})
      results_.emplace_back(qkv[slot], m_ * kHeadSize);
    calls_.push_back({ops::Attention{.queries = m_,
                                     .keys = all,
                                     .heads = kHeads,
                                     .head_size = kHeadSize,
                                     .mask = ops::Mask::two_blocks,
                                     .prefix = prefix_ + 1},
                      {q, keys, values, mixed, {}}});
    add_linear({.m = m_, .n = kWidth, .k = kHeads * kHeadSize, .residual_rows = m_}, mixed, y_, x);
    add_linear({.m = m_,
                .n = 2 * kMlp,
                .k = kWidth,
                .normalise = true,
                .activation = ops::Activation::gelu,
                .gated = true},
               y_, hidden);
    add_linear({.m = m_, .n = kWidth, .k = kMlp, .residual_rows = m_}, hidden, y_, y_);
    if (layer == kLayers - 1) results_.emplace_back(y_, m_ * kWidth);
  }

  Device& device_;
  std::vector<std::unique_ptr<Buffer>> buffers_;
  std::unique_ptr<Stream> stream_;
  int64_t m_;
  int64_t prefix_;
  View weights_;
  View rotation_;
  View x_;
  View y_;
  std::vector<OpCall> calls_;
  std::vector<std::pair<View, int64_t>> results_;
};

class Chain : public testing::TestWithParam<Lengths> {
 protected:
  void SetUp() override {
    if (device().info().is_host || is_forward_only()) GTEST_SKIP() << "the back end has no chains";
    layers_.emplace(device(), GetParam());
    chain_ = device().prepare_chain(layers_->calls());
    if (!chain_) GTEST_SKIP() << "the device runs these calls one by one";
  }

  auto run(const std::string& input) {
    return layers_->run(input, [this](Stream& stream) { chain_->launch(stream, {}); });
  }

  std::optional<Layers> layers_;
  std::unique_ptr<Kernel> chain_;
};

TEST_P(Chain, MatchesTheCallsOneByOneOnTheCpu) {
  const auto cpu = load_backend("cpu")->open(0);
  Layers reference(*cpu, GetParam());
  for (const char* input : {"first", "second"}) {
    const auto expected = reference.run(input, [&](Stream& stream) {
      for (const OpCall& call : reference.calls()) {
        const auto kernel = cpu->prepare(call.op);
        kernel->launch(stream, call.arguments);
        stream.synchronize();
      }
    });
    const auto got = run(input);
    // The roundings of all the calls add up.
    const double tolerance = 3 * kLayers * ops::rounding_tolerance(DType::bf16);
    for (size_t i = 0; i < got.size(); ++i)
      EXPECT_EQ(first_difference(got[i], expected[i], tolerance), "") << input << ", result " << i;
  }
}

TEST_P(Chain, RepeatsBitForBitWhateverRanBefore) {
  const auto first = run("first");
  for (int between = 0; between < 8; ++between) {
    for (int i = 0; i < between; ++i) EXPECT_NE(run("second"), first);
    EXPECT_TRUE(run("first") == first) << "after " << between << " other launches";
  }
}

TEST_P(Chain, IsRefusedForCallsThatAreWiredOtherwise) {
  std::vector<OpCall> calls = layers_->calls();
  calls.back().arguments[Linear::kResidual] = calls.front().arguments[Linear::kX];
  EXPECT_EQ(device().prepare_chain(calls), nullptr);
}

INSTANTIATE_TEST_SUITE_P(Decoder, Chain,
                         testing::Values(Lengths{816, 51}, Lengths{70, 64}, Lengths{960, 11},
                                         Lengths{64, 33}, Lengths{256, 1}),
                         [](const auto& each) {
                           return std::to_string(each.param.tokens) + "_after_" +
                                  std::to_string(each.param.prefix);
                         });

}  // namespace
}  // namespace accelbench::conformance
