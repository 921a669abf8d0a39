#include "models/pi0/action_input.hpp"

#include <numeric>

#include "device/floats.hpp"

namespace accelbench::pi0 {

void merge_action_input(Stream& stream, const Weights& weights, const Activations& activations,
                        const CallShape& shape) {
  const DType dtype = activation_dtype(weights.precision);
  const int64_t width = weights.sizes.expert.width;
  const auto read = [&](View from, int64_t count) {
    return read_floats(stream, from, dtype, count);
  };
  const std::vector<float> first = read(weights.action_in.w, width * kActionSize);
  const std::vector<float> first_bias = read(weights.action_in.bias, width);
  const std::vector<float> second = read(weights.time_mlp_in.w, width * 2 * width);
  std::vector<float> bias = read(weights.time_mlp_in.bias, width);

  std::vector<float> merged(width * kActionSize);
  for (int64_t row = 0; row < width; ++row) {
    for (int64_t middle = 0; middle < width; ++middle) {
      const float weight = second[row * 2 * width + middle];
      bias[row] += weight * first_bias[middle];
      for (int64_t col = 0; col < kActionSize; ++col)
        merged[row * kActionSize + col] += weight * first[middle * kActionSize + col];
    }
  }
  write_floats(stream, activations.merged_action_in, dtype, merged);

  std::vector<float> biases;
  for (int64_t step = 0; step < shape.steps; ++step) {
    const std::vector<float> time = time_embedding(shape.time_of(step), width);
    for (int64_t row = 0; row < width; ++row)
      biases.push_back(std::transform_reduce(time.begin(), time.end(),
                                             &second[(2 * row + 1) * width], bias[row]));
  }
  write_floats(stream, activations.time_biases, dtype, biases);
}

}  // namespace accelbench::pi0
