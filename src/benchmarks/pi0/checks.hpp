#pragma once

#include <deque>
#include <span>

#include "bench/timing.hpp"
#include "models/pi0/policy.hpp"

namespace accelbench::pi0 {

/// The actions that transformers, or for Pi0.5 LeRobot, computes in fp32 from the synthetic weights
/// and input set 0, for the first sample; empty if this case has no golden output.
std::vector<float> golden_output(const std::string& model, int64_t seed, const CallShape& shape);

void check_against_golden(std::span<const float> actions, const std::vector<float>& golden,
                          const std::vector<float>& noise, DType precision, Check& check);

/// Holds a call of the `timed` policy against the `plain` op sequence, each sample on its own: the
/// embedded prefix, each layer's keys and values, any modulations, and each layer of each step.
/// Every plain stage starts from the timed path's own input to it, so rounding does not build up
/// and the limits can be tight. The call was the policy's last, on `input` and on poisoned memory,
/// and returned `actions`. `name` says which input that was, in the reason of a failure.
void check_against_plain(const LoadedModel& loaded, const Policy& timed, Policy& plain,
                         const PinnedObservation& input, const std::string& name,
                         std::span<const float> actions, Check& check);

/// The policy's calls, one to a sample, on input sets that take turns. The first call on each set
/// is verified in full, and every later one must give the same actions, bit for bit.
class Calls final : public TimedOutputs {
 public:
  static constexpr int kInputSets = 3;

  /// `golden` is the golden output, or empty.
  Calls(Device& device, const LoadedModel& loaded, Policy& policy,
        const std::function<Observation(int64_t set)>& input, std::vector<float> golden);

  /// Makes the call, and returns its seconds.
  double sample(double delay);

  int payloads() const override { return kInputSets; }
  void begin_sample() override;
  void corrupt(int64_t call, uint64_t draw) override;
  int64_t verify(Check& check) override;

  const PinnedObservation& first_input() const { return inputs_.front(); }
  const std::vector<float>& first_actions() const { return verified_.front(); }
  /// What verifying each set's first call has found.
  const Check& verification() const { return verification_; }

 private:
  int64_t set() const { return call_ % kInputSets; }
  void verify_in_full();

  Device& device_;
  const LoadedModel& loaded_;
  Policy& policy_;
  std::vector<float> golden_;
  std::deque<PinnedObservation> inputs_;
  /// Only while sets remain to be verified.
  std::optional<Policy> plain_;
  std::vector<std::vector<float>> verified_;
  Check verification_;
  int64_t call_ = -1;
  std::span<float> actions_;
};

}  // namespace accelbench::pi0
