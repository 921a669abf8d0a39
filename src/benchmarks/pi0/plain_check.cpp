#include "benchmarks/pi0/plain_check.hpp"

#include <fmt/core.h>

#include <cstring>

#include "benchmarks/pi0/checks.hpp"
#include "device/floats.hpp"

namespace accelbench::pi0 {
namespace {

using models::OpList;

/// A tensor `[batch, rows, cols]`, as each path holds it.
struct Twins {
  View timed;
  View plain;
  int64_t rows;
  int64_t cols;
};

/// The check of one call.
class CallCheck {
 public:
  CallCheck(const Weights& weights, const Policy& timed, Policy& plain, const std::string& name,
            Check& check)
      : sizes_(weights.sizes),
        shape_(timed.shape()),
        dtype_(activation_dtype(weights.precision)),
        limits_(limits_for(weights.precision)),
        timed_policy_(timed),
        plain_policy_(plain),
        timed_(timed.activations()),
        plain_(plain.activations()),
        stream_(plain.stream()),
        name_(name),
        check_(check) {}

  void run(std::span<const float> actions) {
    check_embedding();
    check_prefix();
    for (int64_t step = 0; step < shape_.steps; ++step) check_step(step);
    // This is what ties the steps, which ran again, to the call and to its copy to the host.
    const std::vector<float> repeated = read_actions(timed_.actions.back());
    if (std::memcmp(repeated.data(), actions.data(), actions.size_bytes()) != 0)
      check_.fail(name_ + ": the steps gave other actions when they ran again");
  }

 private:
  std::vector<float> read_actions(View from) {
    return read_floats(stream_, from, DType::fp32, shape_.action_values());
  }

  Comparison in_sample(Comparison comparison, int64_t sample) const {
    comparison.what = fmt::format("{}, sample {}: {}", name_, sample, comparison.what);
    return comparison;
  }

  void compare_rows(const Comparison& comparison, const Twins& twins, int64_t first,
                    int64_t count) {
    for (int64_t sample = 0; sample < shape_.batch; ++sample) {
      const int64_t at = (sample * twins.rows + first) * twins.cols * size_of(dtype_);
      compare(in_sample(comparison, sample),
              read_floats(stream_, twins.timed.at(at), dtype_, count * twins.cols),
              read_floats(stream_, twins.plain.at(at), dtype_, count * twins.cols), {}, check_);
    }
  }

  /// Gives the plain path the timed one's values.
  void adopt(const Twins& twins) {
    stream_.copy(twins.plain, twins.timed, bytes_of(twins), CopyEngine::dma);
  }

  int64_t bytes_of(const Twins& twins) const {
    return shape_.batch * twins.rows * twins.cols * size_of(dtype_);
  }

  Twins queries(size_t layer) const {
    return {timed_.expert_queries[layer], plain_.expert_queries[layer], shape_.suffix(),
            sizes_.expert.heads * kGemmaHeadSize};
  }

  Twins output(size_t layer) const {
    return {timed_.expert_outputs[layer], plain_.expert_outputs[layer], shape_.suffix(),
            sizes_.expert.width};
  }

  std::array<std::pair<const char*, Twins>, 2> caches(size_t layer) const {
    return {{{"keys", {timed_.keys[layer], plain_.keys[layer], shape_.sequence(), kGemmaHeadSize}},
             {"values",
              {timed_.values[layer], plain_.values[layer], shape_.sequence(), kGemmaHeadSize}}}};
  }

  void check_embedding() {
    plain_policy_.stages().vision.enqueue(stream_);
    const Twins tokens{timed_.embedded_prefix, plain_.embedded_prefix, shape_.prefix(),
                       sizes_.prefix.width};
    const auto of = [&](std::string what) {
      return Comparison{"embedded_prefix", std::move(what), limits_.embedded_prefix};
    };
    // Apart, because the prompt's tokens are larger and would hide an error in the images'.
    for (int64_t camera = 0; camera < shape_.cameras; ++camera)
      compare_rows(of(fmt::format("the tokens of camera {}", camera)), tokens,
                   camera * kImageTokens, kImageTokens);
    if (shape_.prompt > 0)
      compare_rows(of("the prompt's tokens"), tokens, shape_.cameras * kImageTokens, shape_.prompt);
    adopt(tokens);
  }

  void check_prefix() {
    plain_policy_.stages().prefix.enqueue(stream_);
    for (size_t layer = 0; layer < plain_.keys.size(); ++layer) {
      for (const auto& [which, cache] : caches(layer)) {
        compare_rows({"prefix_cache", fmt::format("the {} of the prefix in layer {}", which, layer),
                      limits_.prefix_cache},
                     cache, 0, shape_.prefix());
        adopt(cache);
      }
    }
  }

  /// The steps share the memory of their layers' results, so the timed path runs each one again.
  void repeat_step(int64_t step) {
    for (size_t layer = 0; layer < plain_.keys.size(); ++layer) {
      for (const Twins& twins : {queries(layer), output(layer)})
        stream_.fill(twins.timed, kPoisonByte, bytes_of(twins));
    }
    stream_.synchronize();
    timed_policy_.repeat_step(step);
    timed_policy_.stream().synchronize();
  }

  void check_step(int64_t step) {
    repeat_step(step);
    const std::vector<float> before =
        read_actions(step == 0 ? plain_.actions[0] : timed_.actions[step]);
    if (step > 0) {
      write_floats(stream_, plain_.rounded_actions, dtype_, before);
      write_floats(stream_, plain_.actions[step], DType::fp32, before);
    }
    check_step_input(step);
    for (size_t layer = 0; layer < plain_.keys.size(); ++layer) check_expert_layer(step, layer);
    check_velocity(step, before);
  }

  bool is_written(View tensor) {
    std::array<uint8_t, 16> bytes{};
    stream_.read(bytes.data(), tensor, bytes.size());
    return std::ranges::any_of(bytes, [](uint8_t byte) { return byte != kPoisonByte; });
  }

  /// The suffix ends the tensor's rows. The state stands apart, since the actions would hide it.
  void check_suffix(const Comparison& comparison, const Twins& twins) {
    const auto of = [&](const char* whose) {
      return Comparison{comparison.kind, fmt::format("the {} {}", whose, comparison.what),
                        comparison.limit};
    };
    compare_rows(of("state's"), twins, twins.rows - shape_.suffix(), 1);
    compare_rows(of("actions'"), twins, twins.rows - shape_.horizon, shape_.horizon);
    adopt(twins);
  }

  Comparison projection(std::string what) const {
    return {"expert_projection", std::move(what), limits_.expert_projection};
  }

  void check_step_input(int64_t step) {
    const int64_t width = sizes_.expert.width;
    plain_policy_.stages().steps[step].input.enqueue(stream_);
    const Twins features{timed_.action_features[step], plain_.action_features[step], shape_.horizon,
                         width};
    compare_rows({"action_features", fmt::format("the action features of step {}", step),
                  limits_.action_features},
                 features, 0, shape_.horizon);
    adopt(features);

    plain_policy_.enqueue([&](const Model& model, OpList& ops) { model.begin_step(ops, step); });
    check_suffix(projection(fmt::format("embedding in step {}", step)),
                 {timed_.embedded_suffix, plain_.embedded_suffix, shape_.suffix(), width});
  }

  /// Attention magnifies the rounding of its queries and keys, and through a few layers that
  /// reaches a step's limit. So each layer is two stages. But where one kernel runs all the
  /// remaining layers, it leaves no queries, and they are one stage that ends at the last output. A
  /// layer that wrongly leaves none hands the poison on to that output.
  void check_expert_layer(int64_t step, size_t layer) {
    const bool alone = is_written(timed_.expert_queries[layer]);
    const std::string where = fmt::format("in layer {} of step {}", layer, step);
    plain_policy_.enqueue([&](const Model& model, OpList& ops) { model.expert_heads(ops, layer); });
    for (const auto& [which, cache] : caches(layer)) {
      // The state sees no action, so its keys and values are the same in every step.
      if (step == 0)
        compare_rows(
            {"state_cache", fmt::format("the state's {} {}", which, where), limits_.state_cache},
            cache, shape_.prefix(), 1);
      if (alone) check_suffix(projection(fmt::format("{} {}", which, where)), cache);
    }
    if (alone) check_suffix(projection("queries " + where), queries(layer));

    plain_policy_.enqueue(
        [&](const Model& model, OpList& ops) { model.expert_output(ops, layer); });
    if (alone)
      return check_suffix({"expert_output", "output " + where, limits_.expert_output},
                          output(layer));
    if (layer + 1 < plain_.keys.size()) return;
    compare_rows({"decoder_output", "the actions' output " + where, limits_.step}, output(layer), 1,
                 shape_.horizon);
    adopt(output(layer));
  }

  /// A step's change to the actions is its velocity, so this covers the update as well.
  void check_velocity(int64_t step, std::span<const float> before) {
    plain_policy_.enqueue(
        [&](const Model& model, OpList& ops) { model.update_actions(ops, step); });
    const std::vector<float> got = read_actions(timed_.actions[step + 1]);
    const std::vector<float> expected = read_actions(plain_.actions[step + 1]);
    const int64_t count = shape_.horizon * kActionSize;
    for (int64_t sample = 0; sample < shape_.batch; ++sample) {
      const auto own = [&](std::span<const float> all) {
        return all.subspan(sample * count, count);
      };
      compare(in_sample({"velocity", fmt::format("the velocity of step {}", step), limits_.step},
                        sample),
              own(got), own(expected), own(before), check_);
    }
  }

  Sizes sizes_;
  CallShape shape_;
  DType dtype_;
  Limits limits_;
  const Policy& timed_policy_;
  Policy& plain_policy_;
  const Activations& timed_;
  const Activations& plain_;
  Stream& stream_;
  const std::string& name_;
  Check& check_;
};

}  // namespace

PlainCheck::PlainCheck(Device& device, const Weights& weights, const Policy& timed)
    : weights_(weights),
      timed_(timed),
      plain_(device, weights, timed.shape(), models::Path::plain) {}

void PlainCheck::run(const PinnedObservation& input, const std::string& name,
                     std::span<const float> actions, Check& check) {
  plain_.poison();
  plain_.upload(input);
  CallCheck(weights_, timed_, plain_, name, check).run(actions);
}

}  // namespace accelbench::pi0
