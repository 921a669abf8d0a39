#include "benchmarks/pi0/checks.hpp"

#include <fmt/core.h>

#include <cmath>

#include "core/files.hpp"
#include "core/install.hpp"
#include "device/floats.hpp"
#include "results/json.hpp"

namespace accelbench::pi0 {
namespace {

using Values = std::vector<float>;

struct Limits {
  double known_answer;
  double embedded_prefix;
  double prefix_cache;
  double state_cache;
  double action_features;
  double step;
};

Limits limits_for(DType precision) {
  if (precision == DType::fp32) return {1e-3, 1e-3, 1e-3, 1e-3, 1e-3, 1e-3};
  // Only the prefix is quantised, so the other stages keep bf16's limits.
  const bool fp8 = precision == DType::fp8;
  return {.known_answer = fp8 ? 0.05 : 0.02,
          .embedded_prefix = 0.03,
          .prefix_cache = fp8 ? 0.08 : 0.03,
          .state_cache = 0.03,
          .action_features = 0.01,
          .step = 0.02};
}

/// The error is `|got - expected| / |expected - origin|` in the L2 norm; an empty origin is zero.
void compare(const std::string& kind, const std::string& what, std::span<const float> got,
             const Values& expected, const Values& origin, double limit, Check& check) {
  double difference = 0;
  double size = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    difference += std::pow(double{got[i]} - expected[i], 2);
    size += std::pow(double{expected[i]} - (origin.empty() ? 0 : origin[i]), 2);
  }
  const double error = difference == 0 ? 0 : std::sqrt(difference / size);
  check.compared += std::ssize(expected);
  check.note_error(error, limit);
  if (check.errors.find(kind) == nullptr || error > check.errors.number(kind))
    check.errors.set(kind, error);
  if (!(error <= limit))
    check.fail(fmt::format("{}: error {:.3g} against a limit of {}", what, error, limit));
}

class PlainCheck {
 public:
  PlainCheck(Device& device, const Weights& weights, const Policy& policy, Check& check)
      : sizes_(weights.sizes),
        shape_(policy.shape()),
        dtype_(activation_dtype(weights.precision)),
        limits_(limits_for(weights.precision)),
        plain_(device, weights, shape_, models::Path::plain),
        timed_(policy.activations()),
        own_(plain_.activations()),
        stream_(plain_.stream()),
        check_(check) {}

  void run(const PinnedObservation& input) {
    plain_.upload(input);
    check_embedding();
    check_prefix();
    for (int64_t step = 0; step < shape_.steps; ++step) check_step(step);
  }

 private:
  Values read(View from, DType dtype, int64_t count) {
    return read_floats(stream_, from, dtype, count);
  }

  void adopt(View own, View timed, DType dtype, int64_t count) {
    stream_.copy(own, timed, count * size_of(dtype), CopyEngine::dma);
  }

  void check_embedding() {
    plain_.stages().vision.enqueue(stream_);
    // Apart, because the prompt's tokens are larger and would hide an error in the images'.
    const int64_t width = sizes_.prefix.width;
    for (int64_t sample = 0; sample < shape_.batch; ++sample) {
      for (int64_t first = 0; first < shape_.prefix();) {
        const bool image = first < shape_.cameras * kImageTokens;
        const int64_t count = image ? kImageTokens : shape_.prompt;
        const int64_t at = (sample * shape_.prefix() + first) * width * size_of(dtype_);
        compare("embedded_prefix",
                image ? fmt::format("the tokens of camera {}", first / kImageTokens)
                      : "the prompt's tokens",
                read(timed_.embedded_prefix.at(at), dtype_, count * width),
                read(own_.embedded_prefix.at(at), dtype_, count * width), {},
                limits_.embedded_prefix, check_);
        first += count;
      }
    }
    adopt(own_.embedded_prefix, timed_.embedded_prefix, dtype_,
          shape_.batch * shape_.prefix() * width);
  }

  void compare_caches(const char* kind, const char* tokens, int64_t first, int64_t count,
                      double limit) {
    for (size_t layer = 0; layer < own_.keys.size(); ++layer) {
      for (int64_t sample = 0; sample < shape_.batch; ++sample) {
        const auto rows = [&](View cache) {
          return read(
              cache.at((sample * shape_.sequence() + first) * kGemmaHeadSize * size_of(dtype_)),
              dtype_, count * kGemmaHeadSize);
        };
        compare(kind, fmt::format("the keys of {} in layer {}", tokens, layer),
                rows(timed_.keys[layer]), rows(own_.keys[layer]), {}, limit, check_);
        compare(kind, fmt::format("the values of {} in layer {}", tokens, layer),
                rows(timed_.values[layer]), rows(own_.values[layer]), {}, limit, check_);
      }
    }
  }

  void check_prefix() {
    plain_.stages().prefix.enqueue(stream_);
    compare_caches("prefix_cache", "the prefix", 0, shape_.prefix(), limits_.prefix_cache);
    const int64_t count = shape_.batch * shape_.sequence() * kGemmaHeadSize;
    for (size_t layer = 0; layer < own_.keys.size(); ++layer) {
      adopt(own_.keys[layer], timed_.keys[layer], dtype_, count);
      adopt(own_.values[layer], timed_.values[layer], dtype_, count);
    }
  }

  void check_action_features(int64_t step) {
    plain_.stages().steps[step].input.enqueue(stream_);
    const int64_t count = shape_.batch * shape_.horizon * sizes_.expert.width;
    const View own = own_.action_features[step];
    const View timed = timed_.action_features[step];
    compare("action_features", fmt::format("the action features of step {}", step),
            read(timed, dtype_, count), read(own, dtype_, count), {}, limits_.action_features,
            check_);
    adopt(own, timed, dtype_, count);
  }

  /// A step's change to the actions is its velocity, so this covers the update as well.
  void check_step(int64_t step) {
    const int64_t count = shape_.action_values();
    const Values before =
        read(step == 0 ? own_.actions[0] : timed_.actions[step], DType::fp32, count);
    if (step > 0) {
      write_floats(stream_, own_.rounded_actions, dtype_, before);
      adopt(own_.actions[step], timed_.actions[step], DType::fp32, count);
    }
    check_action_features(step);
    plain_.stages().steps[step].rest.enqueue(stream_);
    // The state sees no action, so its keys and values are the same in every step.
    if (step == 0)
      compare_caches("state_cache", "the state", shape_.prefix(), 1, limits_.state_cache);
    compare("velocity", fmt::format("the velocity of step {}", step),
            read(timed_.actions[step + 1], DType::fp32, count),
            read(own_.actions[step + 1], DType::fp32, count), before, limits_.step, check_);
  }

  Sizes sizes_;
  CallShape shape_;
  DType dtype_;
  Limits limits_;
  Policy plain_;
  const Activations& timed_;
  const Activations& own_;
  Stream& stream_;
  Check& check_;
};

}  // namespace

void check_against_plain(Device& device, const Weights& weights, const Policy& policy,
                         const PinnedObservation& input, Check& check) {
  PlainCheck(device, weights, policy, check).run(input);
}

std::vector<float> known_answer(const std::string& model, int64_t seed, const CallShape& shape) {
  const std::string path = install::data_file("pi0_answers.json");
  const Json file = parse_json(read_file(path, 16 * kMiB), path);
  const Json wanted = {{"model", model},           {"seed", seed},
                       {"cameras", shape.cameras}, {"prompt", shape.prompt},
                       {"horizon", shape.horizon}, {"steps", shape.steps}};
  Values actions;
  for (const Json& answer : file.at("answers")) {
    if (answer.at("case") != wanted) continue;
    for (const Json& row : answer.at("actions"))
      actions.insert(actions.end(), row.begin(), row.end());
  }
  return actions;
}

void check_against_known(std::span<const float> actions, const std::vector<float>& known,
                         const std::vector<float>& noise, DType precision, Check& check) {
  compare("known_answer", "the actions differ from the known answer", actions, known, noise,
          limits_for(precision).known_answer, check);
}

}  // namespace accelbench::pi0
