#pragma once

#include "benchmarks/train/workload.hpp"
#include "device/device_info.hpp"

namespace accelbench::train {

/// The task's settings, with the least recomputation that fits if the parameters leave that open.
/// It is collective. Throws DoesNotFit, with the need by category and the settings that would fit.
training::Settings settings_that_fit(Context& context, const training::Task& task);

/// For `--dry-run`: each device's memory and each step's communication.
std::string describe_plan(const Fields& params, const training::Task& task,
                          const DeviceInfo& device);

}  // namespace accelbench::train
