#include "benchmarks/pi0/checks.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "device/stream.hpp"
#include "formats/json.hpp"
#include "os/clock.hpp"
#include "os/environment.hpp"

namespace accelbench::pi0 {
namespace {

/// The most that each kind of result may differ by, as `compare` measures it.
struct Limits {
  double golden_output;
  double embedded_prefix;
  double prefix_cache;
  double state_cache;
  double action_features;
  /// One of Pi0.5's scales, shifts and gates.
  double modulation;
  /// One GEMM: the expert's embedding, or a layer's queries, keys or values.
  double expert_projection;
  /// The rest of a layer, which rounds about ten times.
  double expert_output;
  /// A step's velocity, or all the layers that one kernel runs.
  double step;
};

Limits limits_for(DType precision) {
  if (precision == DType::fp32) {
    return {.golden_output = 1e-3,
            .embedded_prefix = 1e-3,
            .prefix_cache = 1e-3,
            .state_cache = 1e-3,
            .action_features = 1e-3,
            .modulation = 1e-4,
            .expert_projection = 1e-4,
            .expert_output = 1e-4,
            .step = 1e-3};
  }
  // Only the prefix is quantised, so the other stages keep bf16's limits.
  const bool fp8 = precision == DType::fp8;
  return {.golden_output = fp8 ? 0.05 : 0.02,
          .embedded_prefix = 0.03,
          .prefix_cache = fp8 ? 0.08 : 0.03,
          .state_cache = 0.03,
          .action_features = 0.01,
          .modulation = 0.015,
          .expert_projection = 0.01,
          .expert_output = 0.015,
          .step = 0.02};
}

struct Comparison {
  /// Its name among the check's `errors`.
  const char* kind;
  /// For the reason of a failure.
  std::string what;
  double limit;
};

/// The error is `|got - expected| / |expected - origin|` in the L2 norm; an empty origin is zero.
/// A value that is not finite fails.
void compare(const Comparison& comparison, std::span<const float> got,
             std::span<const float> expected, std::span<const float> origin, Check& check) {
  const auto& [kind, what, limit] = comparison;
  double difference = 0;
  double size = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    difference += std::pow(double{got[i]} - expected[i], 2);
    size += std::pow(double{expected[i]} - (origin.empty() ? 0 : origin[i]), 2);
  }
  const double error = difference == 0 ? 0 : std::sqrt(difference / size);
  check.compared += std::ssize(expected);
  check.note_error(error, limit);
  if (!std::isfinite(difference)) return check.fail(what + ": a value is not finite");
  if (check.errors.find(kind) == nullptr || error > check.errors.number(kind))
    check.errors.set(kind, error);
  if (!(error <= limit))
    check.fail(fmt::format("{}: error {:.3g} against a limit of {}", what, error, limit));
}

/// For kernels that may sum in any order. Each result may be as far from the truth as a golden
/// output allows.
Comparison between_calls(std::string what, const Limits& limits) {
  return {"between_calls", std::move(what), limits.golden_output};
}

/// A tensor that the model names, as each path holds it.
struct Twins {
  Tensor timed;
  Tensor plain;
};

/// The check of one call. It runs the plain graph from start to end, a part at a time.
class CallCheck {
 public:
  CallCheck(const LoadedModel& loaded, const Policy& timed, const Policy& plain,
            const std::string& name, Check& check)
      : layers_(loaded.model.sizes().expert.layers),
        hidden_size_(loaded.model.sizes().expert.hidden_size),
        shape_(timed.shape()),
        limits_(limits_for(loaded.precision)),
        timed_(timed),
        plain_(plain),
        stream_(plain.stream()),
        name_(name),
        check_(check) {}

  void run(std::span<const float> actions) {
    check_embedding();
    check_prefix();
    if (shape_.variant == Variant::pi05) check_modulations();
    for (int64_t step = 0; step < shape_.steps; ++step) check_step(step);
    // This is what ties the steps, which ran again, to the call and to its copy to the host.
    const std::vector<float> repeated = read(twins("actions", shape_.steps).timed);
    if (!timed_.is_reproducible())
      return compare(between_calls(name_ + ": the actions of steps that ran again", limits_),
                     repeated, actions, {}, check_);
    if (std::memcmp(repeated.data(), actions.data(), actions.size_bytes()) != 0)
      check_.fail(name_ + ": the steps gave other actions when they ran again");
  }

 private:
  Twins twins(const char* name, int64_t index = 0) const {
    return {timed_.graph().named(name, index), plain_.graph().named(name, index)};
  }

  /// Of a tensor that every step makes anew, in the same place.
  Twins twins_in(int64_t step, const char* name, int64_t index = 0) const {
    const auto [timed, plain] = twins(name, index);
    const int64_t rows = shape_.batch * shape_.tokens_in(step);
    return {timed.rows_from(0, rows), plain.rows_from(0, rows)};
  }

  bool has_state(int64_t step) const { return shape_.tokens_in(step) > shape_.horizon; }

  std::vector<float> read(const Tensor& tensor) {
    return read_floats(stream_, tensor.place, tensor.dtype, tensor.elements());
  }

  void run_plain_to(size_t node) { plain_.enqueue({std::exchange(plain_done_, node), node}); }
  /// As far as the first op that reads the tensor.
  void run_plain_to(const Twins& made) {
    run_plain_to(plain_.graph().next_reader(made.plain, plain_done_));
  }

  Comparison in_sample(Comparison comparison, int64_t sample) const {
    comparison.what = fmt::format("{}, sample {}: {}", name_, sample, comparison.what);
    return comparison;
  }

  /// Of each sample's rows.
  void compare_rows(const Comparison& comparison, const Twins& twins, int64_t first,
                    int64_t count) {
    for (int64_t sample = 0; sample < shape_.batch; ++sample) {
      const int64_t row = sample * twins.timed.rows / shape_.batch + first;
      compare(in_sample(comparison, sample), read(twins.timed.rows_from(row, count)),
              read(twins.plain.rows_from(row, count)), {}, check_);
    }
  }

  /// Gives the plain path the timed one's values.
  void adopt(const Twins& twins) {
    stream_.copy(twins.plain.place, twins.timed.place, twins.timed.bytes(), CopyEngine::dma);
  }

  void check_embedding() {
    run_plain_to(plain_.graph().stage(Model::kVision).end);
    const Twins tokens = twins("prefix");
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
    run_plain_to(plain_.graph().stage(Model::kPrefix).end);
    for (int64_t layer = 0; layer < layers_; ++layer) {
      for (const char* which : {"keys", "values"}) {
        compare_rows({"prefix_cache", fmt::format("the {} of the prefix in layer {}", which, layer),
                      limits_.prefix_cache},
                     twins(which, layer), 0, shape_.prefix());
        adopt(twins(which, layer));
      }
    }
  }

  /// The timed path has them as constants. Each vector stands apart, since the rest would hide it.
  void check_modulations() {
    const Twins all = twins("modulations");
    run_plain_to(all);
    const std::vector<float> got = read(all.timed);
    const std::vector<float> expected = read(all.plain);
    constexpr std::array kParts{"scale", "shift", "gate"};
    for (int64_t first = 0; first < std::ssize(got); first += hidden_size_) {
      const int64_t vector = first % all.timed.cols / hidden_size_;
      compare({"modulation",
               fmt::format("{}: the {} of the expert's norm {} in step {}", name_,
                           kParts.at(vector % 3), vector / 3, first / all.timed.cols),
               limits_.modulation},
              std::span(got).subspan(first, hidden_size_),
              std::span(expected).subspan(first, hidden_size_), {}, check_);
    }
    adopt(all);
  }

  /// The steps share the memory of their layers' results, so the timed path runs each one again.
  void repeat_step(int64_t step) {
    for (int64_t layer = 0; layer < layers_; ++layer) {
      for (const Twins& each : {twins_in(step, "queries", layer), twins_in(step, "output", layer)})
        stream_.fill(each.timed.place, kPoisonByte, each.timed.bytes());
    }
    stream_.synchronize();
    timed_.enqueue(timed_.nodes_of_step(step));
    timed_.stream().synchronize();
  }

  void check_step(int64_t step) {
    repeat_step(step);
    const Twins actions = twins("actions", step);
    const std::vector<float> before = read(step == 0 ? actions.plain : actions.timed);
    if (step > 0) {
      for (const Tensor& to : {actions.plain, twins("rounded").plain})
        write_floats(stream_, to.place, to.dtype, before);
    }
    check_step_input(step);
    for (int64_t layer = 0; layer < layers_; ++layer) check_expert_layer(step, layer);
    check_velocity(step, before);
  }

  bool is_written(View tensor) {
    std::array<uint8_t, 16> bytes{};
    stream_.read(bytes.data(), tensor, bytes.size());
    return std::ranges::any_of(bytes, [](uint8_t byte) { return byte != kPoisonByte; });
  }

  /// The suffix ends the tensor's rows. The state stands apart, since the actions would hide it.
  void check_suffix(int64_t step, const Comparison& comparison, const Twins& twins) {
    const auto of = [&](const char* whose) {
      return Comparison{comparison.kind, fmt::format("the {} {}", whose, comparison.what),
                        comparison.limit};
    };
    const int64_t rows = twins.timed.rows / shape_.batch;
    if (has_state(step)) compare_rows(of("state's"), twins, rows - shape_.suffix(), 1);
    compare_rows(of("actions'"), twins, rows - shape_.horizon, shape_.horizon);
    adopt(twins);
  }

  Comparison projection(std::string what) const {
    return {"expert_projection", std::move(what), limits_.expert_projection};
  }

  void check_step_input(int64_t step) {
    const Twins features = twins("features", step);
    run_plain_to(features);
    compare_rows({"action_features", fmt::format("the action features of step {}", step),
                  limits_.action_features},
                 features, 0, shape_.horizon);
    adopt(features);
    // Pi0.5's features are its suffix.
    if (shape_.variant == Variant::pi05) return;

    const Twins suffix = twins_in(step, "suffix");
    run_plain_to(suffix);
    check_suffix(step, projection(fmt::format("embedding in step {}", step)), suffix);
  }

  /// Attention magnifies the rounding of its queries and keys, and through a few layers that
  /// reaches a step's limit. So each layer is two stages. But where one kernel runs all the
  /// remaining layers, it leaves no queries, and they are one stage that ends at the last output. A
  /// layer that wrongly leaves none hands the poison on to that output.
  void check_expert_layer(int64_t step, int64_t layer) {
    const Twins queries = twins_in(step, "queries", layer);
    const Twins output = twins_in(step, "output", layer);
    const bool alone = is_written(queries.timed.place);
    const std::string where = fmt::format("in layer {} of step {}", layer, step);
    run_plain_to(queries);
    for (const char* which : {"keys", "values"}) {
      const Twins cache = twins(which, layer);
      if (has_state(step))
        compare_rows(
            {"state_cache", fmt::format("the state's {} {}", which, where), limits_.state_cache},
            cache, shape_.prefix(), 1);
      if (alone) check_suffix(step, projection(fmt::format("{} {}", which, where)), cache);
    }
    if (alone) check_suffix(step, projection("queries " + where), queries);

    run_plain_to(output);
    if (alone)
      return check_suffix(step, {"expert_output", "output " + where, limits_.expert_output},
                          output);
    if (layer + 1 < layers_) return;
    compare_rows({"decoder_output", "the actions' output " + where, limits_.step}, output,
                 shape_.tokens_in(step) - shape_.horizon, shape_.horizon);
    adopt(output);
  }

  /// A step's change to the actions is its velocity, so this covers the update as well.
  void check_velocity(int64_t step, std::span<const float> before) {
    run_plain_to(twins("rounded"));
    const std::vector<float> got = read(twins("actions", step + 1).timed);
    const std::vector<float> expected = read(twins("actions", step + 1).plain);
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

  int64_t layers_;
  int64_t hidden_size_;
  CallShape shape_;
  Limits limits_;
  const Policy& timed_;
  const Policy& plain_;
  size_t plain_done_ = 0;
  Stream& stream_;
  const std::string& name_;
  Check& check_;
};

uint32_t bits_of(float value) { return std::bit_cast<uint32_t>(value); }

}  // namespace

std::vector<float> golden_output(const std::string& model, int64_t seed, const CallShape& shape) {
  JsonParser parser;
  const JsonView file = parser.parse_file(install::data_file("pi0_answers.json"));
  const Fields wanted{{"variant", variant_name(shape.variant)},
                      {"model", model},
                      {"seed", seed},
                      {"cameras", shape.cameras},
                      {"prompt", shape.prompt},
                      {"horizon", shape.horizon},
                      {"steps", shape.steps}};
  std::vector<float> actions;
  for (const JsonView answer : file["answers"].items()) {
    if (answer["case"].fields().canonical() != wanted.canonical()) continue;
    for (const auto& row : from_json<std::vector<std::vector<float>>>(answer["actions"]))
      actions.insert(actions.end(), row.begin(), row.end());
  }
  return actions;
}

void check_against_golden(std::span<const float> actions, const std::vector<float>& golden,
                          const std::vector<float>& noise, DType precision, Check& check) {
  compare({"known_answer", "the actions differ from the golden output",
           limits_for(precision).golden_output},
          actions, golden, noise, check);
}

void check_against_plain(const LoadedModel& loaded, const Policy& timed, Policy& plain,
                         const PinnedObservation& input, const std::string& name,
                         std::span<const float> actions, Check& check) {
  plain.poison();
  plain.upload(input);
  CallCheck(loaded, timed, plain, name, check).run(actions);
}

Calls::Calls(Device& device, const LoadedModel& loaded, Policy& policy,
             const std::function<Observation(int64_t set)>& input, std::vector<float> golden)
    : device_(device),
      loaded_(loaded),
      policy_(policy),
      golden_(std::move(golden)),
      verification_{
          .method = fmt::format("{}the plain op sequence, stage by stage, for each input; "
                                "then every call's actions, {}",
                                golden_.empty() ? "" : "the golden output, and ",
                                policy.is_reproducible() ? "bit for bit" : "within a tolerance"),
          .output_share = 1} {
  for (int64_t set = 0; set < kInputSets; ++set) inputs_.emplace_back(device, input(set));
}

void Calls::begin_sample() {
  // Whatever else a call leaves is of another input set, so it is as wrong as poison to the next.
  // Poisoning it all would empty the cache and rest the card, and so move the figure.
  if (++call_ >= kInputSets) return policy_.poison_actions();
  policy_.poison();
}

double Calls::sample(double delay) {
  const Stopwatch clock;
  actions_ = policy_.infer(inputs_[set()], delay);
  return clock.seconds();
}

void Calls::corrupt(int64_t /*call*/, uint64_t draw) {
  float& action = actions_[draw / 32 % actions_.size()];
  action =
      policy_.is_reproducible() ? std::bit_cast<float>(bits_of(action) ^ 1U << draw % 32) : NAN;
}

void Calls::verify_in_full() {
  verified_.emplace_back(actions_.begin(), actions_.end());
  if (!plain_) plain_.emplace(device_, loaded_, Path::plain);
  // First, because it names the stage that went wrong.
  check_against_plain(loaded_, policy_, *plain_, inputs_[set()], fmt::format("input set {}", set()),
                      actions_, verification_);
  if (set() == 0 && !golden_.empty())
    check_against_golden(actions_, golden_, first_input().observation.noise, loaded_.precision,
                         verification_);
  if (verified_.size() == kInputSets) plain_.reset();
}

int64_t Calls::verify(Check& check) {
  if (call_ < kInputSets && verification_.problem.empty()) verify_in_full();
  if (!verification_.problem.empty()) {
    check.fail(verification_.problem);
    return 0;
  }
  const std::vector<float>& verified = verified_[set()];
  if (!policy_.is_reproducible()) {
    const size_t count = policy_.shape().horizon * kActionSize;
    for (size_t first = 0; first < verified.size(); first += count)
      compare(between_calls(fmt::format("call {}, sample {}: the actions against the verified ones",
                                        call_, first / count),
                            limits_for(loaded_.precision)),
              actions_.subspan(first, count), std::span(verified).subspan(first, count), {}, check);
    return 1;
  }
  const auto [got, expected] = std::ranges::mismatch(actions_, verified, {}, bits_of, bits_of);
  check.compared += std::ssize(actions_);
  if (got != actions_.end()) {
    const int64_t of_sample = policy_.shape().horizon * kActionSize;
    const int64_t element = got - actions_.begin();
    check.fail(
        fmt::format("call {}, on input set {}, sample {}: element {} of the actions is {}, and was "
                    "{} when verified",
                    call_, set(), element / of_sample, element % of_sample, *got, *expected));
  }
  return 1;
}

}  // namespace accelbench::pi0
