#pragma once

#include <cstdint>
#include <string>

#include "models/checkpoint.hpp"
#include "ops/element_ops.hpp"

namespace accelbench::pi0 {

constexpr int64_t kVisionHeadSize = 72;
constexpr int64_t kGemmaHeadSize = 256;
constexpr double kRopeBase = 10000;
/// The length of the state, and of each action.
constexpr int64_t kActionSize = 32;
constexpr int64_t kImageTokens = ops::CutPatches::kPerImage;
constexpr int64_t kImageValues = kImageTokens * ops::CutPatches::kValues;

/// Pi0.5 has its state in the prompt, and its time adapts the expert's norms.
enum class Variant { pi0, pi05 };

inline std::string variant_name(Variant variant) {
  return variant == Variant::pi05 ? "pi05" : "pi0";
}
inline Variant variant_named(const std::string& name) {
  return name == "pi05" ? Variant::pi05 : Variant::pi0;
}

struct Tower {
  int64_t layers = 0;
  int64_t hidden_size = 0;
  int64_t intermediate_size = 0;
  int64_t heads = 0;
};

/// The prefix and the expert have as many layers and heads as each other, and one key/value head.
struct Sizes {
  Tower vision;
  Tower prefix;
  Tower expert;
  int64_t vocabulary = 0;
};

constexpr Sizes kFullSizes{{27, 1152, 4304, 16}, {18, 2048, 16384, 8}, {18, 1024, 4096, 8}, 257152};
constexpr Sizes kTinySizes{{2, 144, 272, 2}, {3, 256, 512, 8}, {3, 128, 256, 8}, 512};

/// What one call works on. Masked cameras and padding are not counted: no token sees them, so
/// they are removed before the model runs.
struct CallShape {
  int64_t batch = 1;
  int64_t cameras = 0;
  int64_t prompt = 0;
  int64_t horizon = 0;
  int64_t steps = 0;
  Variant variant = Variant::pi0;

  int64_t prefix() const { return cameras * kImageTokens + prompt; }
  int64_t state_tokens() const { return variant == Variant::pi0 ? 1 : 0; }
  /// Any state token, then the actions.
  int64_t suffix() const { return state_tokens() + horizon; }
  /// The state sees no action, so later steps find its keys and values in the cache.
  int64_t tokens_in(int64_t step) const { return step == 0 ? suffix() : horizon; }
  int64_t sequence() const { return prefix() + suffix(); }
  int64_t action_values() const { return batch * horizon * kActionSize; }
  /// One is pure noise.
  double time_of(int64_t step) const {
    return 1 - static_cast<double>(step) / static_cast<double>(steps);
  }
};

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

/// `fp8` quantises the prefix's MLPs, and keeps the rest in bf16.
inline DType activation_dtype(DType precision) {
  return precision == DType::fp8 ? DType::bf16 : precision;
}

/// A checkpoint in openpi's, LeRobot's or transformers' naming, under openpi's names. Throws
/// UsageError.
std::shared_ptr<const models::Checkpoint> open_checkpoint(const std::string& path);

/// Taken from the tensors' names.
Variant variant_of(const models::Checkpoint& checkpoint);

/// Taken from the tensors' shapes. Throws UsageError.
Sizes sizes_of(const models::Checkpoint& checkpoint);

}  // namespace accelbench::pi0
