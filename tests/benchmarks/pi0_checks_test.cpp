// The stage-by-stage check is shown each fault that the known answer's limit could let through.

#include "benchmarks/pi0/calls.hpp"
#include "benchmarks/pi0/checks.hpp"
#include "device/backend.hpp"
#include "device/floats.hpp"
#include "device/loader.hpp"
#include "support/messages.hpp"

namespace accelbench::pi0 {
namespace {

/// A policy whose weights a test may spoil, and the check of it, which has the true ones.
class Subject {
 public:
  Subject(DType precision, int64_t horizon, int64_t steps, int64_t seed = 0)
      : precision_(precision), horizon_(horizon), steps_(steps), seed_(seed) {}

  Observation observation(int64_t set) const {
    return Observation::blank(1, 1, 5, horizon_, 0, 0).synthetic(set, seed_, kTinySizes.vocabulary);
  }

  void scale(View tensor, DType dtype, int64_t count, float factor) const {
    std::vector<float> values = read_floats(policy_.stream(), tensor, dtype, count);
    for (float& value : values) value *= factor;
    write_floats(policy_.stream(), tensor, dtype, values);
  }

  /// Both forms of the matrix, where it has two.
  void scale(const Matrix& matrix, float factor) const {
    for (const View form : {matrix.w, matrix.folded}) {
      if (form.buffer != nullptr) scale(form, matrix.dtype, matrix.n * matrix.k, factor);
    }
    if (matrix.has_bias) scale(matrix.bias, matrix.dtype, matrix.n, factor);
  }

  /// A layer whose last matrix is zero adds nothing.
  void drop(const Matrix& matrix) const { scale(matrix, 0); }

  /// Runs the policy on `given`, and checks it as if it had run the true weights on the true input.
  std::string problem_after(const PinnedObservation& given, int64_t dropped_step = -1) {
    Stream& stream = policy_.stream();
    const std::vector<View>& actions = policy_.activations().actions;
    policy_.upload(given);
    policy_.stages().vision.enqueue(stream);
    policy_.stages().prefix.enqueue(stream);
    for (int64_t step = 0; step < shape_.steps; ++step) {
      policy_.stages().steps[step].enqueue(stream);
      if (step == dropped_step)
        stream.copy(actions[step + 1], actions[step], shape_.action_values() * 4, CopyEngine::dma);
    }
    Check check;
    PlainCheck(*device_, true_weights_, policy_)
        .run(input_, "the input",
             read_floats(stream, actions.back(), DType::fp32, shape_.action_values()), check);
    return check.problem;
  }

  DType precision_;
  int64_t horizon_;
  int64_t steps_;
  int64_t seed_;
  std::unique_ptr<Backend> backend_ = load_backend("cpu");
  std::unique_ptr<Device> device_ = backend_->open(0);
  Weights true_weights_{device_.get(), kTinySizes, precision_, synthetic_weights(seed_)};
  Weights weights_{device_.get(), kTinySizes, precision_, synthetic_weights(seed_)};
  PinnedObservation input_{*device_, observation(0)};
  CallShape shape_ = input_.observation.call_shape(steps_);
  Policy policy_{*device_, weights_, shape_, models::Path::fast};
};

class Pi0Check : public testing::TestWithParam<DType>, public Subject {
 protected:
  Pi0Check() : Subject(GetParam(), 4, 4) {}
};

TEST_P(Pi0Check, PassesTheTrueModel) { EXPECT_EQ(problem_after(input_), ""); }

TEST_P(Pi0Check, FailsADroppedVisionLayer) {
  drop(weights_.vision.back().out);
  EXPECT_THAT(problem_after(input_), HasSubstr("the tokens of camera 0"));
}

TEST_P(Pi0Check, FailsADroppedPrefixLayer) {
  drop(weights_.prefix[1].down);
  EXPECT_THAT(problem_after(input_), HasSubstr("the keys of the prefix in layer 2"));
}

TEST_P(Pi0Check, FailsADroppedExpertLayer) {
  drop(weights_.expert.back().down);
  EXPECT_THAT(problem_after(input_), HasSubstr("output in layer 2 of step 0"));
}

TEST_P(Pi0Check, FailsAStepAtTheWrongTime) {
  const View biases = policy_.activations().time_biases;
  const int64_t of_step = kTinySizes.expert.width * size_of(DType::bf16);
  policy_.stream().copy(biases.at(of_step), biases, of_step, CopyEngine::dma);
  EXPECT_THAT(problem_after(input_), HasSubstr("the action features of step 1"));
}

TEST_P(Pi0Check, FailsADroppedStep) {
  EXPECT_THAT(problem_after(input_, 2), HasSubstr("other actions when they ran again"));
}

TEST_P(Pi0Check, FailsAWrongState) {
  Observation wrong = observation(0);
  wrong.state = observation(1).state;
  EXPECT_THAT(problem_after({*device_, wrong}), HasSubstr("the state's embedding in step 0"));
}

INSTANTIATE_TEST_SUITE_P(Precisions, Pi0Check, testing::Values(DType::bf16, DType::fp8),
                         [](const auto& each) { return std::string(name_of(each.param)); });

// From end to end of a step, rounding alone takes some of these seeds past 2%.
TEST(Pi0CheckOfOneAction, PassesTheTrueModelAtEverySeed) {
  for (int64_t seed = 0; seed < 12; ++seed) {
    Subject subject(DType::bf16, 1, 10, seed);
    EXPECT_EQ(subject.problem_after(subject.input_), "") << "seed " << seed;
  }
}

TEST(Pi0CheckOfOneAction, FailsASmallErrorInAnyOfTheExpertsMatrices) {
  const auto problem_with = [](const std::function<const Matrix&(const Weights&)>& matrix) {
    Subject subject(DType::bf16, 1, 1);
    subject.scale(matrix(subject.weights_), 1.04F);
    return subject.problem_after(subject.input_);
  };
  for (const auto matrix :
       {&GemmaLayer::qkv, &GemmaLayer::out, &GemmaLayer::gate_up, &GemmaLayer::down}) {
    EXPECT_THAT(problem_with([&](const Weights& w) -> auto& { return w.expert[1].*matrix; }),
                HasSubstr("in layer 1 of step 0"));
  }
  EXPECT_THAT(problem_with(&Weights::time_mlp_out), HasSubstr("the actions' embedding in step 0"));
  EXPECT_THAT(problem_with(&Weights::action_out), HasSubstr("the velocity of step 0"));
}

TEST(Pi0KnownAnswer, HoldsEachPrecisionToItsLimit) {
  const std::vector<float> known = known_answer("tiny", 0, {1, 2, 13, 10, 10});
  ASSERT_EQ(known.size(), 10 * kActionSize);
  const std::vector<float> noise(known.size(), 1);
  const auto problem_at = [&](DType precision, float error) {
    std::vector<float> actions = known;
    for (float& action : actions) action += error * (action - 1);
    Check check;
    check_against_known(actions, known, noise, precision, check);
    return check.problem;
  };
  for (const auto& [precision, limit] :
       {std::pair(DType::fp32, 0.001F), {DType::bf16, 0.02F}, {DType::fp8, 0.05F}}) {
    EXPECT_EQ(problem_at(precision, 0.99F * limit), "");
    EXPECT_THAT(problem_at(precision, 1.01F * limit), HasSubstr("known answer"));
    EXPECT_THAT(problem_at(precision, NAN), HasSubstr("not finite"));
  }
}

TEST(Pi0Calls, FailsACallThatWritesNoActions) {
  Subject subject(DType::fp32, 2, 1);
  const Workload workload({{"model", "tiny"},
                           {"dtype", "fp32"},
                           {"weights", "synthetic"},
                           {"inputs", "synthetic"},
                           {"seed", int64_t{0}},
                           {"steps", int64_t{1}},
                           {"batch", int64_t{1}},
                           {"cameras", int64_t{1}},
                           {"masked", int64_t{0}},
                           {"prompt", int64_t{5}},
                           {"padding", int64_t{0}},
                           {"horizon", int64_t{2}}});
  Calls calls(*subject.device_, workload, subject.weights_, subject.policy_, {});
  subject.policy_.make_ready(calls.first_input());
  Check check;
  for (int call = 0; call <= Calls::kInputSets; ++call) {
    calls.begin_sample();
    calls.sample(0);
    EXPECT_EQ(calls.verify(check), 1);
  }
  ASSERT_EQ(check.problem, "");
  calls.begin_sample();
  calls.verify(check);
  EXPECT_THAT(check.problem, HasSubstr("nan, and was"));
}

}  // namespace
}  // namespace accelbench::pi0
