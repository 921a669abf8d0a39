#include "harness/job_result.hpp"

#include "harness/trace.hpp"

namespace accelbench {

Json json_of(const JobResult& result) {
  return {{"record", json_of(result.record)},
          {"does_not_fit", result.does_not_fit},
          {"spans", json_of(result.spans)}};
}

JobResult job_result_from(Json json) {
  return {record_from(std::move(json.at("record"))), json.at("does_not_fit"),
          spans_from(json.at("spans"))};
}

}  // namespace accelbench
