// What fp8 costs beside its GEMMs, and the recipes.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "benchmarks/train/checks/op_checker.hpp"
#include "benchmarks/train/checks/timed_steps.hpp"
#include "device/backend.hpp"
#include "device/loader.hpp"
#include "models/llama/model.hpp"
#include "models/pi0/model.hpp"
#include "results/record.hpp"

namespace accelbench::train {
namespace {

using testing::HasSubstr;
using training::Recompute;
using training::Settings;
using training::StepPlan;

/// In GB, what a step's casts and searches for an amax move, when they are passes of their own.
std::pair<double, double> cast_and_amax_bytes(const StepPlan& plan) {
  double of_casts = 0;
  double of_amaxes = 0;
  for (const graph::Node& node : plan.graph.nodes) {
    const auto* reduce = node.as<ops::Reduce>();
    const bool is_amax = reduce != nullptr && reduce->kind == ops::Reduce::Kind::amax;
    if (!is_amax && node.as<ops::CastFp8>() == nullptr) continue;
    (is_amax ? of_amaxes : of_casts) +=
        static_cast<double>(plan.repeats[node.stage]) * ops::bytes_of(*node.op()) / 1e9;
  }
  return {of_casts, of_amaxes};
}

TEST(Fp8Plan, MakesNoPassThatAProducerCouldSaveAndTakesNoMoreMemory) {
  const llama::Model model(llama::Config::named("8b"), 8192);
  Settings settings{.precision = DType::fp8, .state = DType::bf16, .batch = 2};
  // Each is the GB that a byte for each element would take.
  constexpr double kTokens = 32 * 16384 / 1e9;
  constexpr double kHidden = 4096 * kTokens;
  constexpr double kMlp = 14336 * kTokens;
  constexpr double kQkv = 6144 * kTokens;
  constexpr double kWeights = 6.979;
  // Attention's output is read again for its transpose, which then need not be kept.
  constexpr double kBesideTheMlp = 4 * (5 * kHidden + kQkv) + 2 * kHidden + 6 * kWeights;

  const StepPlan current = estimate(model, settings);
  // Only attention's output is read for its amax, and the update's maxima.
  EXPECT_NEAR(cast_and_amax_bytes(current).second, 2 * kHidden + 2 * kWeights / 128, 0.01);
  EXPECT_NEAR(cast_and_amax_bytes(current).first, kBesideTheMlp + 12 * kMlp, 0.01);
  EXPECT_LT(current.memory.total() / kGiB, 118.85);

  Settings selective = settings;
  selective.recompute = Recompute::selective;
  EXPECT_LT(estimate(model, selective).memory.total() / kGiB, 80.85);

  settings.fp8 = {.delayed = true};
  EXPECT_NEAR(cast_and_amax_bytes(estimate(model, settings)).first, kBesideTheMlp, 0.01);
  settings.fp8.head = true;
  const StepPlan all = estimate(model, settings);
  EXPECT_NEAR(all.fp8_flops - current.fp8_flops, 6.0 * 16384 * 4096 * 128256, 1e6);
  EXPECT_LT(all.memory.total() / kGiB, 120.8);
  // The head's matrix is cast once each way, however many chunks of logits there are.
  EXPECT_NEAR(cast_and_amax_bytes(all).first,
              kBesideTheMlp + (4.0 * 16384 * (4096 + 128256) + 6.0 * 4096 * 128256) / 1e9, 0.01);
}

TEST(Fp8Plan, CastsARecomputedActivationAsItIsMade) {
  const llama::Model model(llama::Config::named("tiny"), 16);
  for (const Recompute recompute : {Recompute::selective, Recompute::full}) {
    const StepPlan plan =
        training::estimate(model, {.precision = DType::fp8, .recompute = recompute});
    std::map<std::string, int64_t> counts;
    for (const graph::Node& node : plan.graph.nodes) {
      if (node.op() != nullptr) ++counts[ops::name_of(*node.op())];
    }
    EXPECT_EQ(counts["activate"], llama::Config::named("tiny").layers);
    EXPECT_EQ(counts["cast_activation"], counts["activate"]);
  }
}

TEST(Fp8Plan, GivesLibrariesOnlyTheShapesThatTheyTake) {
  const auto fp8_share = [](pi0::Variant variant, int64_t prompt, int64_t batch) {
    const pi0::Model model(pi0::kFullSizes, {1, 3, prompt, 50, 0, variant});
    const StepPlan plan = training::estimate(model, {.precision = DType::fp8, .batch = batch});
    for (const graph::Node& node : plan.graph.nodes) {
      const auto* gemm = node.as<ops::Gemm>();
      if (gemm == nullptr || gemm->dtype != DType::fp8) continue;
      EXPECT_EQ((gemm->m | gemm->n | gemm->k) % 16, 0);
    }
    return plan.fp8_flops / (plan.fp8_flops + plan.other_flops);
  };
  EXPECT_GT(fp8_share(pi0::Variant::pi0, 48, 1), 0.8);
  EXPECT_GT(fp8_share(pi0::Variant::pi05, 200, 8), 0.8);
  // Of 968 tokens, which leaves SigLIP.
  EXPECT_NEAR(fp8_share(pi0::Variant::pi05, 200, 1), 0.09, 0.01);
}

TEST(OlderRecords, HadCurrentScalingInTheBlocks) {
  for (const std::string benchmark : {"train.llama", "train.decoder", "train.pi0"}) {
    const auto with = [&](const Fields& more) {
      Fields params{{"dtype", "fp8"}, {"shards", int64_t{1}}};
      params.merge(more);
      return results::Case::of(benchmark, params);
    };
    Fields today{{"scaling", "current"}};
    if (benchmark != "train.pi0") today.set("quantise", "blocks");
    EXPECT_EQ(with({}).key, with(today).key);
    EXPECT_FALSE(with({}).agrees_with(with({{"scaling", "delayed"}})));
  }
}

class DelayedScaling : public testing::Test {
 protected:
  static training::Task task() {
    constexpr int64_t kSequence = 16;
    llama::Config config = llama::Config::named("tiny");
    config.layers = 1;
    return {.model = std::make_shared<llama::Model>(config, kSequence),
            .settings = {.precision = DType::fp8, .fp8 = {.delayed = true}},
            .origin = {.formula = true},
            .feed = training::formula_tokens(kSequence, config.vocabulary, 0),
            .rate = training::constant_rate(1e-3),
            .fixed_samples = 1};
  }

  /// The block has one tensor of each kind with a history.
  float only_one_in(const graph::Tensor& amaxes) const {
    const std::vector<float> all = inspector_.read(amaxes);
    EXPECT_EQ(std::ranges::count(all, 0.0F), amaxes.elements() - 1);
    return std::ranges::max(all);
  }

  ranks::Group alone_;
  std::unique_ptr<Backend> backend_ = load_backend("cpu");
  std::unique_ptr<Device> device_ = backend_->open(0);
  TrainingJob job_{*device_, alone_, {}, task()};
  training::Trainer& trainer_ = job_.trainer();
  const training::State& state_ = trainer_.state();
  TensorInspector inspector_{*device_, trainer_.stream()};
  CheckLog check_log_{alone_};
  OpChecker checker_{*device_, trainer_.stream(), check_log_, 0};
};

TEST_F(DelayedScaling, StartsFromThePresentAmaxAndChangesOnlyInAnUpdate) {
  const auto& [of_input, of_gradient] = state_.histories;
  const uint32_t first_losses = trainer_.run_passes().loss_digest;
  EXPECT_EQ(only_one_in(of_input.expected), 2 * only_one_in(of_input.latest));
  EXPECT_NEAR(only_one_in(of_gradient.expected) / only_one_in(of_gradient.latest), 16, 2);
  const float first = only_one_in(of_input.expected);

  for (int step = 0; step < 4; ++step) {
    const float before = only_one_in(of_input.expected);
    const uint32_t losses = trainer_.run_passes().loss_digest;
    const std::vector<float> gradients = inspector_.read(state_.gradients);
    EXPECT_EQ(only_one_in(of_input.expected), before);
    trainer_.poison();
    EXPECT_EQ(trainer_.step().loss_digest, losses);
    EXPECT_EQ(inspector_.read(state_.gradients), gradients);
    EXPECT_EQ(only_one_in(of_input.expected),
              std::max(2 * only_one_in(of_input.latest), 0.95F * before));
  }
  EXPECT_NE(only_one_in(of_input.expected), first);
  trainer_.restart(task());
  EXPECT_EQ(trainer_.run_passes().loss_digest, first_losses);
}

TEST_F(DelayedScaling, HasEachLayoutOfEachFusedCastChecked) {
  using Op = ops::CastActivation;
  // Moves each value of one layout half-way to its double.
  const auto problem_with = [&](bool backward, std::optional<Op::Slot> slot) {
    CheckLog check_log(alone_);
    OpChecker checker(*device_, trainer_.stream(), check_log, 0);
    trainer_.run_passes([&](const ops::Op& op, const Arguments& places, const auto& launch) {
      const auto* cast = std::get_if<Op>(&op);
      if (cast == nullptr || cast->backward != backward) return launch();
      const auto spoilt = [&] {
        launch();
        if (!slot) return;
        std::vector<uint8_t> bytes(cast->operands()[*slot].bytes());
        trainer_.stream().read(bytes.data(), places[*slot], std::ssize(bytes));
        for (uint8_t& byte : bytes) byte = static_cast<uint8_t>(byte + (backward ? 2 : 4));
        trainer_.stream().write(places[*slot], bytes.data(), std::ssize(bytes));
      };
      checker.check(op, places, spoilt, 1 << 16, "now");
    });
    return check_log.settled().problem;
  };
  for (const bool backward : {false, true}) {
    EXPECT_EQ(problem_with(backward, {}), "");
    EXPECT_THAT(problem_with(backward, Op::kY), HasSubstr("now: y["));
    EXPECT_THAT(problem_with(backward, Op::kTransposed), HasSubstr("now: transposed["));
  }
}

TEST_F(DelayedScaling, HasTheUpdatesAmaxOfAMatrixChecked) {
  CheckSchedule schedule;
  TimedSteps steps(job_, checker_, schedule, true, 0, check_log_);
  steps.begin_timing(1);
  const auto problem_with = [&](float factor) {
    steps.begin_sample();
    job_.note(trainer_.step());
    const graph::Tensor amax = state_.scaled.back().amax;
    const float wrong = factor * inspector_.read(amax).front();
    trainer_.stream().write(amax.place, &wrong, sizeof wrong);
    Check check;
    steps.verify(check);
    return check.problem;
  };
  EXPECT_EQ(problem_with(1), "");
  EXPECT_THAT(problem_with(0.99F), HasSubstr("the update found an amax of"));
}

}  // namespace
}  // namespace accelbench::train
