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
  const auto largest = [&](int64_t of_patch, int64_t of_prefix, int64_t of_suffix) {
    return std::max({patches * of_patch, prefix * of_prefix, suffix * of_suffix});
  };
  const int64_t of_width = largest(sizes.vision.width, sizes.prefix.width, sizes.expert.width);
  const int64_t of_heads = largest(sizes.vision.width, sizes.prefix.heads * kGemmaHeadSize,
                                   sizes.expert.heads * kGemmaHeadSize);
  const int64_t of_mlp = std::max(
      of_width, largest(std::max<int64_t>(sizes.vision.padded_mlp(), ops::CutPatches::kPadded),
                        sizes.prefix.mlp, sizes.expert.mlp));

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
    velocities.push_back(varying_.take(dtype, suffix * kActionSize));
    action_and_time.push_back(
        constant_.take(dtype, shape.batch * shape.horizon * 2 * sizes.expert.width));
  }

  x = varying_.take(dtype, of_width);
  q = varying_.take(dtype, of_heads);
  k = varying_.take(dtype, patches * sizes.vision.width);
  v = varying_.take(dtype, patches * sizes.vision.width);
  mixed = varying_.take(dtype, of_heads);
  hidden = varying_.take(dtype, of_mlp);
  scratch.normed = varying_.take(dtype, of_width);
  if (precision == DType::fp8) {
    scratch.quantised = varying_.take(DType::fp8, of_mlp);
    scratch.scales = varying_.take(DType::fp32, prefix);
  }
  rounded_state = varying_.take(dtype, shape.batch * kActionSize);
  rounded_actions = varying_.take(dtype, shape.action_values());
  embedded_suffix = varying_.take(dtype, suffix * sizes.expert.width);
  rotation = constant_.take(DType::fp32, shape.sequence() * kGemmaHeadSize);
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
    const std::vector<float> embedding =
        time_embedding(1 - static_cast<double>(step) / static_cast<double>(shape.steps), width);
    for (int64_t row = 0; row < rows; ++row)
      encode(dtype, embedding.data(), &table[(2 * row + 1) * width * size_of(dtype)], width);
    stream.write(action_and_time[step], table.data(), std::ssize(table));
  }
}

}  // namespace accelbench::pi0
