#pragma once

#include <cstdint>
#include <functional>

namespace accelbench::training {

/// The rate of an update, which counts from 1.
using LearningRate = std::function<double(int64_t update)>;

LearningRate constant_rate(double rate);
/// torchtitan's: a linear rise, a plateau, and a linear fall over the last `decay` of `updates`.
LearningRate trapezoid_rate(double peak, int64_t warm_up, int64_t decay, int64_t updates);
/// openpi's: a linear rise over 1,000 updates, then a cosine that reaches a tenth at 30,000.
LearningRate openpi_rate(double peak);

}  // namespace accelbench::training
