#pragma once

#include "harness/outcome.hpp"
#include "training/trainer.hpp"

namespace accelbench::ranks {
class Group;
}

namespace accelbench::train {

/// What a few steps on one fixed batch give.
struct Answer {
  struct Gradient {
    double norm = 0;
    /// Its dot product with a seeded tensor, which shows its direction.
    double probe = 0;
  };

  std::vector<double> losses;
  std::vector<double> gradient_norms;
  /// Of the first step, by weight.
  std::map<std::string, Gradient> gradients;
  /// A large model's updates are smaller than a bf16 step, so its later losses hold in fp32 only.
  bool is_large = false;
};

/// A file of data/training: what Hugging Face transformers computes in float32.
struct KnownAnswer {
  explicit KnownAnswer(const std::string& case_name);

  /// Whether a run has this one's `seed`, `lr`, global batch and every other size that it states.
  bool has_sizes_of(const Fields& params, int64_t global_batch) const;

  std::string name;
  /// The text of its `model`.
  std::string model;
  Fields sizes;
  Answer answer;
};

/// The latest step's gradients, summed over the shards. It is collective.
std::map<std::string, Answer::Gradient> measure_gradients(Device& device, ranks::Group& group,
                                                          const training::Trainer& trainer,
                                                          const training::Task& task);

/// Holds as many steps as both have to the limits of a precision.
void compare(const Answer& got, const Answer& expected, DType precision, const std::string& title,
             Check& check);

}  // namespace accelbench::train
