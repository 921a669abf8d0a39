#pragma once

#include "benchmarks/train/answers.hpp"

namespace accelbench::train {

/// Training cannot go on: a loss or a gradient is not finite. All ranks throw it together.
struct Diverged : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// A trainer on every rank of a group, and what they have computed so far. Its calls are
/// collective.
class Session {
 public:
  Session(Device& device, ranks::Group& group, training::Communicators communicators,
          training::Task task);

  training::Trainer& trainer() const { return *trainer_; }
  const training::Task& task() const { return task_; }
  const Answer& answer() const { return answer_; }

  /// Adds a step to the answer, with the mean of the ranks' losses. Throws Diverged.
  void note(const training::StepResult& own);
  /// Adds the latest step's gradients to the answer.
  void note_gradients();
  /// For `--inject corrupt`, and not collective: each flips a bit on this rank alone.
  void corrupt_gradient() const;
  void corrupt_weight() const;
  /// Replicas must hold the same weights, bit for bit.
  void check_replicas(Check& check) const;

 private:
  Device& device_;
  ranks::Group& group_;
  training::Task task_;
  std::unique_ptr<training::Trainer> trainer_;
  Answer answer_;
};

}  // namespace accelbench::train
