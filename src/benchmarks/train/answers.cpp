#include "benchmarks/train/answers.hpp"

#include <fmt/core.h>

#include <cmath>

#include "core/files.hpp"
#include "core/install.hpp"
#include "ranks/group.hpp"
#include "results/json.hpp"

namespace accelbench::train {
namespace {

using training::State;
using training::Tensor;

/// Each is relative; a probe's is to its gradient's norm.
struct Limits {
  double first_loss;
  double later_loss;
  double gradient_norm;
  double probe;
};

Limits limits_for(DType precision) {
  if (precision == DType::fp32) return {1e-3, 1e-3, 1e-3, 5e-3};
  return precision == DType::bf16 ? Limits{5e-3, 0.02, 0.03, 0.1} : Limits{5e-3, 0.08, 0.12, 0.6};
}

/// Sums over parts of the gradient on the device, a chunk at a time.
class Prober {
 public:
  static constexpr int64_t kChunk = 1 << 22;

  Prober(Device& device, Stream& stream, DType dtype)
      : device_(device),
        stream_(stream),
        dtype_(dtype),
        arena_(&device),
        probe_(arena_.take(DType::bf16, kChunk)),
        converted_(dtype == DType::bf16 ? probe_ : arena_.take(dtype, kChunk)),
        result_(arena_.take(DType::fp32, 1)) {}

  double squares(const Tensor& gradient) { return reduce(gradient, ops::Reduce::Kind::squares); }

  double product(const Tensor& gradient, const Synthetic& probe) {
    double sum = 0;
    for (int64_t first = 0; first < gradient.elements(); first += kChunk) {
      const int64_t count = std::min(kChunk, gradient.elements() - first);
      run(ops::Synthesize{DType::bf16, count, probe.from(first)}, {probe_});
      if (dtype_ != DType::bf16)
        run(ops::CopyRows::conversion(DType::bf16, dtype_, count), {probe_, converted_});
      sum += reduce(gradient.part(first, 1, count), ops::Reduce::Kind::products);
    }
    return sum;
  }

 private:
  void run(const ops::Op& op, const Arguments& arguments) {
    training::run_once(device_, stream_, op, arguments);
  }

  double reduce(const Tensor& x, ops::Reduce::Kind kind) {
    run(ops::Reduce{dtype_, x.elements(), kind}, {x.place, converted_, result_});
    float value = 0;
    stream_.read(&value, result_, sizeof value);
    return value;
  }

  Device& device_;
  Stream& stream_;
  DType dtype_;
  models::Arena arena_;
  View probe_;
  View converted_;
  View result_;
};

}  // namespace

KnownAnswer::KnownAnswer(const std::string& case_name) : name(case_name) {
  const std::string path = install::data_file("training/" + case_name + ".json");
  const Json json = parse_json(read_file(path, 16 * kMiB), path);
  model = dump(json.at("model"));
  sizes = fields_from(json.at("sizes"));
  answer = {json.at("losses"), json.at("gradient_norms"), {}, json.at("large")};
  for (const auto& entry : json.at("first_gradients").items())
    answer.gradients[entry.key()] = {entry.value().at(0), entry.value().at(1)};
}

bool KnownAnswer::has_sizes_of(const Fields& params, int64_t global_batch) const {
  return std::ranges::all_of(sizes, [&](const Fields::Entry& size) {
    return size.second == (size.first == "batch" ? Value(global_batch) : params.at(size.first));
  });
}

std::map<std::string, Answer::Gradient> measure_gradients(Device& device, ranks::Group& group,
                                                          const training::Trainer& trainer,
                                                          const training::Task& task) {
  const State& state = trainer.state();
  const std::vector<models::NamedTensor>& tensors = task.model->catalogue().tensors();
  std::vector<float> sums(2 * tensors.size());
  group.agree([&] {
    Prober prober(device, trainer.stream(), state.gradients.dtype);
    for (size_t i = 0; i < tensors.size(); ++i) {
      const State::Piece own = state.piece_of(tensors[i]);
      if (own.count == 0) continue;
      const Synthetic probe = Synthetic::named("probe." + tensors[i].name, task.origin.seed);
      sums[2 * i] = static_cast<float>(prober.squares(own.in(state.gradients)));
      sums[2 * i + 1] =
          static_cast<float>(prober.product(own.in(state.gradients), probe.from(own.skipped)));
    }
  });
  group.all_reduce(sums.data(), sums.data(), std::ssize(sums), DType::fp32, Reduction::sum);

  const auto replicas = static_cast<double>(task.settings.mesh.replicas());
  std::map<std::string, Answer::Gradient> gradients;
  for (size_t i = 0; i < tensors.size(); ++i)
    gradients[tensors[i].name] = {std::sqrt(sums[2 * i] / replicas), sums[2 * i + 1] / replicas};
  return gradients;
}

void compare(const Answer& got, const Answer& expected, DType precision, const std::string& title,
             Check& check) {
  const auto hold = [&](const char* kind, const std::string& what, double value, double wanted,
                        double size, double limit) {
    const double error = std::abs(value - wanted) / size;
    ++check.compared;
    check.note_error(error, limit);
    if (check.errors.find(kind) == nullptr || error > check.errors.number(kind))
      check.errors.set(kind, error);
    if (!(error <= limit)) {
      check.fail(
          fmt::format("{}: {} is {:.6g}, expected {:.6g}: error {:.3g} against a limit of {}",
                      title, what, value, wanted, error, limit));
    }
  };
  const Limits limits = limits_for(precision);
  hold("first_loss", "the first loss", got.losses.front(), expected.losses.front(),
       expected.losses.front(), limits.first_loss);

  // A key's bias has a true gradient of zero, and what is computed for it is rounding.
  constexpr double kNegligible = 1e-4;
  const double whole = expected.gradient_norms.front();
  for (const auto& [name, wanted] : expected.gradients) {
    if (wanted.norm < kNegligible * whole) continue;
    const Answer::Gradient found =
        got.gradients.contains(name) ? got.gradients.at(name) : Answer::Gradient{};
    hold("gradient_norm", "the norm of the gradient of " + name, found.norm, wanted.norm,
         wanted.norm, limits.gradient_norm);
    hold("gradient_probe", "the probe product of the gradient of " + name, found.probe,
         wanted.probe, wanted.norm, limits.probe);
  }
  hold("gradient_norm", "the norm of the whole gradient", got.gradient_norms.front(), whole, whole,
       limits.gradient_norm);

  if (expected.is_large && precision != DType::fp32) return;
  for (size_t step = 1; step < std::min(got.losses.size(), expected.losses.size()); ++step) {
    hold("later_loss", fmt::format("the loss of step {}", step + 1), got.losses[step],
         expected.losses[step], expected.losses[step], limits.later_loss);
  }
}

}  // namespace accelbench::train
