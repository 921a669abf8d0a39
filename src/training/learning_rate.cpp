#include "training/learning_rate.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace accelbench::training {

LearningRate constant_rate(double rate) {
  return [rate](int64_t /*update*/) { return rate; };
}

LearningRate trapezoid_rate(double peak, int64_t warm_up, int64_t decay, int64_t updates) {
  return [=](int64_t update) {
    const auto share = [](int64_t part, int64_t whole) {
      return std::clamp(
          static_cast<double>(part) / static_cast<double>(std::max<int64_t>(whole, 1)), 0.0, 1.0);
    };
    return peak * (update <= warm_up ? share(update, warm_up) : share(updates + 1 - update, decay));
  };
}

LearningRate openpi_rate(double peak) {
  return [peak](int64_t update) {
    constexpr double kWarmUp = 1000;
    constexpr double kDecay = 29000;
    const auto step = static_cast<double>(update - 1);
    if (step < kWarmUp) return peak * (step + 1) / (kWarmUp + 1);
    return peak * (0.1 + 0.45 * (1 + std::cos(std::numbers::pi *
                                              std::min(1.0, (step - kWarmUp) / kDecay))));
  };
}

}  // namespace accelbench::training
