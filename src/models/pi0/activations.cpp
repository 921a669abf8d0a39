#include "models/pi0/activations.hpp"

#include <cmath>
#include <numbers>

#include "models/rotation.hpp"

namespace accelbench::pi0 {

/// The angles reach 1571 radians, so they are taken in float64.
std::vector<float> time_embedding(double time, int64_t width) {
  constexpr double kShortestPeriod = 0.004;
  constexpr double kLongestPeriod = 4;
  const int64_t half = width / 2;
  std::vector<float> embedding(width);
  for (int64_t i = 0; i < half; ++i) {
    const double period =
        kShortestPeriod * std::pow(kLongestPeriod / kShortestPeriod,
                                   static_cast<double>(i) / static_cast<double>(half - 1));
    embedding[i] = static_cast<float>(std::sin(2 * std::numbers::pi * time / period));
    embedding[half + i] = static_cast<float>(std::cos(2 * std::numbers::pi * time / period));
  }
  return embedding;
}

SmallInputs::SmallInputs(const CallShape& shape)
    : state(shape.action_values() * size_of(DType::fp32)),
      tokens(state + shape.batch * kActionSize * size_of(DType::fp32)),
      bytes(tokens + shape.batch * shape.prompt * size_of(DType::int32)) {}

Activations::Activations(Device* device, const Sizes& sizes, const CallShape& shape,
                         DType precision)
    : varying_(device), constant_(device) {
  const DType dtype = activation_dtype(precision);
  const int64_t patches = shape.batch * shape.cameras * kImageTokens;
  const int64_t prefix = shape.batch * shape.prefix();
  const int64_t suffix = shape.batch * shape.suffix();

  images = varying_.take(DType::fp32, shape.batch * shape.cameras * kImageValues);
  small_inputs = varying_.take(DType::byte, SmallInputs(shape).bytes);
  embedded_prefix = varying_.take(dtype, prefix * sizes.prefix.width);
  for (int64_t layer = 0; layer < sizes.prefix.layers; ++layer) {
    for (std::vector<View>* cache : {&keys, &values})
      cache->push_back(varying_.take(dtype, shape.batch * shape.sequence() * kGemmaHeadSize));
  }
  actions.push_back(small_inputs.at(SmallInputs(shape).noise));
  for (int64_t step = 0; step < shape.steps; ++step) {
    actions.push_back(varying_.take(DType::fp32, shape.action_values()));
    action_features.push_back(
        varying_.take(dtype, shape.batch * shape.horizon * sizes.expert.width));
    velocities.push_back(varying_.take(dtype, suffix * kActionSize));
    action_and_time.push_back(
        constant_.take(dtype, shape.batch * shape.horizon * 2 * sizes.expert.width));
  }

  const int64_t of_mlp =
      std::max(patches * std::max<int64_t>(sizes.vision.padded_mlp(), ops::CutPatches::kPadded),
               prefix * std::max(sizes.prefix.mlp, sizes.prefix.width));
  of_prefix = take_workspace(
      dtype, std::max(patches * sizes.vision.width, prefix * sizes.prefix.width),
      std::max(patches * sizes.vision.width, prefix * sizes.prefix.heads * kGemmaHeadSize), of_mlp);
  if (precision == DType::fp8) {
    of_prefix.scratch.quantised = varying_.take(DType::fp8, of_mlp);
    of_prefix.scratch.scales = varying_.take(DType::fp32, prefix);
  }
  of_expert =
      take_workspace(dtype, suffix * sizes.expert.width,
                     suffix * sizes.expert.heads * kGemmaHeadSize, suffix * sizes.expert.mlp);
  for (int64_t layer = 0; layer + 1 < sizes.expert.layers; ++layer) {
    expert_queries.push_back(varying_.take(dtype, suffix * sizes.expert.heads * kGemmaHeadSize));
    expert_outputs.push_back(varying_.take(dtype, suffix * sizes.expert.width));
  }
  expert_queries.push_back(of_expert.q);
  expert_outputs.push_back(of_expert.x);
  vision_keys = varying_.take(dtype, patches * sizes.vision.width);
  vision_values = varying_.take(dtype, patches * sizes.vision.width);
  rounded_state = varying_.take(dtype, shape.batch * kActionSize);
  rounded_actions = varying_.take(dtype, shape.action_values());
  embedded_suffix = varying_.take(dtype, suffix * sizes.expert.width);
  rotation = constant_.take(DType::fp32, shape.sequence() * kGemmaHeadSize);
  merged_action_in = constant_.take(dtype, sizes.expert.width * kActionSize);
  time_biases = constant_.take(dtype, shape.steps * sizes.expert.width);
}

Workspace Activations::take_workspace(DType dtype, int64_t of_width, int64_t of_heads,
                                      int64_t of_mlp) {
  return {.x = varying_.take(dtype, of_width),
          .q = varying_.take(dtype, of_heads),
          .mixed = varying_.take(dtype, of_heads),
          .hidden = varying_.take(dtype, of_mlp),
          .scratch = {.normed = varying_.take(dtype, of_width)}};
}

void Activations::fill_tables(Stream& stream, const Sizes& sizes, const CallShape& shape,
                              DType dtype) const {
  const std::vector<float> turns = models::rotation_table(
      models::rotary_frequencies(kRopeBase, kGemmaHeadSize), shape.sequence());
  stream.write(rotation, turns.data(), std::ssize(turns) * size_of(DType::fp32));

  const int64_t width = sizes.expert.width;
  const int64_t rows = shape.batch * shape.horizon;
  std::vector<std::byte> table(rows * 2 * width * size_of(dtype));
  for (int64_t step = 0; step < shape.steps; ++step) {
    const std::vector<float> embedding = time_embedding(shape.time_of(step), width);
    for (int64_t row = 0; row < rows; ++row)
      encode(dtype, embedding.data(), &table[(2 * row + 1) * width * size_of(dtype)], width);
    stream.write(action_and_time[step], table.data(), std::ssize(table));
  }
}

}  // namespace accelbench::pi0
