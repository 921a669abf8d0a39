#include <fmt/core.h>

#include "core/error.hpp"
#include "models/pi0/config.hpp"

namespace accelbench::pi0 {
namespace {

using models::Checkpoint;

std::string openpi_name(std::string name) {
  // LeRobot and transformers both put the whole policy under "model.".
  if (name.starts_with("model.")) name.erase(0, std::string_view("model.").size());
  const std::string& paligemma = names::kPaliGemma;
  const std::vector<std::pair<std::string, std::string>> beginnings{
      {"vlm.", paligemma + "model."},
      {"dit.", names::kExpert},
      {"embed_action_time.", ""},
      // LeRobot's, from before transformers 4.52 moved PaliGemma's parts under "model.".
      {paligemma + "language_model.lm_head.", names::kTextTable},
      {paligemma + "language_model.model.", names::kPrefix},
      {paligemma + "vision_tower.", paligemma + "model.vision_tower."},
      {paligemma + "multi_modal_projector.", names::kProjector},
      {names::kVision, paligemma + "model.vision_tower."},
      {paligemma + "model.vision_tower.", names::kVision},
      {names::kPrefix + "embed_tokens.", names::kTextTable},
  };
  for (const auto& [from, to] : beginnings) {
    if (name.starts_with(from)) name.replace(0, from.size(), to);
  }
  return name;
}

int64_t dimension(const Checkpoint& checkpoint, const std::string& name, size_t index,
                  int64_t multiple_of = 1) {
  constexpr int64_t kLargest = 1 << 24;
  const models::StoredTensor& tensor = checkpoint.find(name);
  if (index >= tensor.shape.size() || tensor.shape[index] < 1 || tensor.shape[index] > kLargest ||
      tensor.shape[index] % multiple_of != 0) {
    tensor.refuse(
        fmt::format("its shape is {}, and dimension {} must be a multiple of {} from 1 to {}",
                    models::format_shape(tensor.shape), index, multiple_of, kLargest));
  }
  return tensor.shape[index];
}

/// One past the highest index, so that a missing layer is reported rather than ending the count.
int64_t count_layers(const Checkpoint& checkpoint, const std::string& stack) {
  constexpr int64_t kMostLayers = 1000;
  int64_t count = 1;
  for (int64_t index = 1; index < kMostLayers; ++index) {
    if (checkpoint.has_name_starting(names::layer(stack, index))) count = index + 1;
  }
  return count;
}

}  // namespace

std::shared_ptr<const Checkpoint> open_checkpoint(const std::string& path) {
  auto checkpoint = std::make_shared<Checkpoint>(path, openpi_name);
  if (checkpoint->has_name_starting("proprio_history_proj."))
    throw UsageError(checkpoint->place() +
                     " is of Pi0.5 with a memory of states (it has 'proprio_history_proj'), which "
                     "is another model");
  // LeRobot also takes Pi0.5's time layers under the names of Pi0's.
  if (variant_of(*checkpoint) == Variant::pi05) {
    for (const std::string name :
         {"time_mlp_in.weight", "time_mlp_in.bias", "time_mlp_out.weight", "time_mlp_out.bias"})
      checkpoint->tie(name, "action_" + name);
  }
  return checkpoint;
}

/// By either sign, so that a checkpoint that lacks the other is refused for what it lacks.
Variant variant_of(const Checkpoint& checkpoint) {
  return checkpoint.has_name_starting("time_mlp_") ||
                 checkpoint.has_name_starting(names::kExpert + "norm.dense.")
             ? Variant::pi05
             : Variant::pi0;
}

Sizes sizes_of(const Checkpoint& checkpoint) {
  const int64_t layers =
      std::max(count_layers(checkpoint, names::kPrefix), count_layers(checkpoint, names::kExpert));
  const int64_t heads = dimension(checkpoint, names::kPrefix + "layers.0.self_attn.q_proj.weight",
                                  0, kGemmaHeadSize) /
                        kGemmaHeadSize;
  const auto gemma = [&](const std::string& stack) {
    const std::string gate = stack + "layers.0.mlp.gate_proj.weight";
    return Tower{layers, dimension(checkpoint, gate, 1, 8), dimension(checkpoint, gate, 0), heads};
  };
  const std::string fc1 = names::kVision + "encoder.layers.0.mlp.fc1.weight";
  const int64_t vision_size = dimension(checkpoint, fc1, 1, kVisionHeadSize);
  return {.vision = {count_layers(checkpoint, names::kVision + "encoder."), vision_size,
                     dimension(checkpoint, fc1, 0), vision_size / kVisionHeadSize},
          .prefix = gemma(names::kPrefix),
          .expert = gemma(names::kExpert),
          .vocabulary = dimension(checkpoint, names::kTextTable + "weight", 0)};
}

}  // namespace accelbench::pi0
