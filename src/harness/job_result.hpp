#pragma once

#include "device/span.hpp"
#include "results/record.hpp"

namespace accelbench {

/// What a worker makes of a job.
struct JobResult {
  Record record;
  bool does_not_fit = false;
  std::vector<Span> spans;
};

Json json_of(const JobResult& result);
JobResult job_result_from(Json json);

}  // namespace accelbench
