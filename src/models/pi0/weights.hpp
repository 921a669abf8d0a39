#pragma once

#include "models/pi0/config.hpp"
#include "models/weight_loader.hpp"

namespace accelbench::pi0 {

using models::Matrix;

/// Tensors go by openpi's names.
namespace names {
inline const std::string kPaliGemma = "paligemma_with_expert.paligemma.";
inline const std::string kVision = kPaliGemma + "model.vision_tower.vision_model.";
inline const std::string kProjector = kPaliGemma + "model.multi_modal_projector.";
inline const std::string kPrefix = kPaliGemma + "model.language_model.";
inline const std::string kTextTable = kPaliGemma + "lm_head.";
inline const std::string kExpert = "paligemma_with_expert.gemma_expert.model.";

inline std::string layer(const std::string& stack, int64_t index) {
  return stack + "layers." + std::to_string(index) + ".";
}
}  // namespace names

struct LayerNormWeights {
  View weight;
  View bias;
};

struct VisionLayer {
  LayerNormWeights attention_norm;
  Matrix qkv;
  Matrix out;
  LayerNormWeights mlp_norm;
  Matrix fc1;
  Matrix fc2;
};

struct GemmaLayer {
  View attention_norm;
  Matrix qkv;
  Matrix out;
  View mlp_norm;
  Matrix gate_up;
  Matrix down;
};

class Weights {
 public:
  /// Without a device it only checks the source and counts the bytes. Throws UsageError.
  Weights(Device* device, const Sizes& model_sizes, DType model_precision,
          const models::WeightSource& source);

  /// The most device memory that loading takes.
  int64_t peak_bytes() const { return arena_.bytes() + scratch_bytes_; }

  Sizes sizes;
  DType precision;

  Matrix patch;
  View positions;
  std::vector<VisionLayer> vision;
  LayerNormWeights vision_norm;
  Matrix projector;

  View text_table;
  /// The last layer gives only its keys and values, so it has no more than `qkv`.
  std::vector<GemmaLayer> prefix;

  Matrix state_proj;
  Matrix action_in;
  Matrix time_mlp_in;
  Matrix time_mlp_out;
  std::vector<GemmaLayer> expert;
  View expert_norm;
  Matrix action_out;

 private:
  void load_vision(models::WeightLoader& load);
  void load_gemmas(models::WeightLoader& load);

  models::Arena arena_;
  int64_t scratch_bytes_ = 0;
};

/// The weights of the known answers.
models::WeightSource synthetic_weights(int64_t seed);

}  // namespace accelbench::pi0
