// The stage-by-stage check is shown each fault that the known answer's limit could let through.

#include "benchmarks/pi0/checks.hpp"
#include "device/backend.hpp"
#include "device/loader.hpp"
#include "support/messages.hpp"

namespace accelbench::pi0 {
namespace {

class Pi0Check : public testing::TestWithParam<DType> {
 protected:
  static Observation observation(int64_t set) {
    return Observation::blank(1, 1, 5, 4, 0, 0).synthetic(set, 0, kTinySizes.vocabulary);
  }

  /// A layer whose last matrix is zero adds nothing.
  void drop(const Matrix& matrix) const {
    policy_.stream().fill(matrix.w, 0, matrix.n * matrix.k * size_of(matrix.dtype));
    if (matrix.has_bias) policy_.stream().fill(matrix.bias, 0, matrix.n * size_of(matrix.dtype));
  }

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
    stream.synchronize();
    Check check;
    check_against_plain(*device_, true_weights_, policy_, input_, check);
    return check.problem;
  }

  std::unique_ptr<Backend> backend_ = load_backend("cpu");
  std::unique_ptr<Device> device_ = backend_->open(0);
  Weights true_weights_{device_.get(), kTinySizes, GetParam(), synthetic_weights(0)};
  Weights weights_{device_.get(), kTinySizes, GetParam(), synthetic_weights(0)};
  PinnedObservation input_{*device_, observation(0)};
  CallShape shape_ = input_.observation.call_shape(4);
  Policy policy_{*device_, weights_, shape_, models::Path::fast};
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
  EXPECT_THAT(problem_after(input_), HasSubstr("the velocity of step 0"));
}

TEST_P(Pi0Check, FailsAStepAtTheWrongTime) {
  const View biases = policy_.activations().time_biases;
  const int64_t of_step = kTinySizes.expert.width * size_of(DType::bf16);
  policy_.stream().copy(biases.at(of_step), biases, of_step, CopyEngine::dma);
  EXPECT_THAT(problem_after(input_), HasSubstr("the action features of step 1"));
}

TEST_P(Pi0Check, FailsADroppedStep) {
  EXPECT_THAT(problem_after(input_, 2), HasSubstr("the velocity of step 2"));
}

TEST_P(Pi0Check, FailsAWrongState) {
  Observation wrong = observation(0);
  wrong.state = observation(1).state;
  EXPECT_THAT(problem_after({*device_, wrong}), HasSubstr("the keys of the state in layer 0"));
}

INSTANTIATE_TEST_SUITE_P(Precisions, Pi0Check, testing::Values(DType::bf16, DType::fp8),
                         [](const auto& each) { return std::string(name_of(each.param)); });

}  // namespace
}  // namespace accelbench::pi0
