#pragma once

#include <string>
#include <vector>

#include "models/pi0/config.hpp"

namespace accelbench::pi0 {

/// What a robot hands the policy. Every sample has as many valid cameras and tokens as the others.
struct Observation {
  int64_t batch = 1;
  int64_t cameras = 0;
  int64_t prompt = 0;
  int64_t horizon = 0;
  Variant variant = Variant::pi0;

  std::vector<float> images;  // [batch, cameras, 3, 224, 224]
  std::vector<bool> camera_valid;
  std::vector<int32_t> tokens;  // [batch, prompt]
  std::vector<bool> token_valid;
  std::vector<float> state;  // [batch, 32]; empty for Pi0.5
  std::vector<float> noise;  // [batch, horizon, 32]

  /// With the last `masked` cameras and `padding` tokens of each sample invalid, and no values yet.
  static Observation blank(int64_t batch, int64_t cameras, int64_t prompt, int64_t horizon,
                           int64_t masked, int64_t padding, Variant variant = Variant::pi0);
  /// Reads a safetensors file. Throws UsageError, naming the file and the tensor.
  static Observation read(const std::string& path, int64_t vocabulary, Variant variant);

  /// The same sizes and masks, with the seeded values of input set `set`.
  Observation synthetic(int64_t set, int64_t seed, int64_t vocabulary) const;
  CallShape call_shape(int64_t steps) const;
};

}  // namespace accelbench::pi0
