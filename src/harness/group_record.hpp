#pragma once

#include "harness/job_result.hpp"
#include "harness/recording.hpp"
#include "harness/roster.hpp"

namespace accelbench {

/// What one process has after running a job.
struct Share {
  struct Failure {
    Status status = Status::error;
    std::string reason;
    bool does_not_fit = false;
  };

  /// What the benchmark threw, in place of the rest.
  std::optional<Failure> failure;
  Outcome outcome;
  std::vector<Conditions> conditions;
  std::vector<Span> spans;
};

/// Of a job that one process ran.
JobResult result_of(const Job& job, const Inventory& inventory, Share share);

/// What rank 0 needs of each rank's share.
Json contribution_of(const Share& share);

/// Of a job that all ranks ran: rank 0's outcome, with every rank's check, figures and spans.
JobResult result_of(const Job& job, const Roster& roster, Share first,
                    const std::vector<Json>& contributions);

/// The record of such a job that gave no figures. It still says where each rank was.
Record record_without_figures(const Job& job, const Roster& roster, Status status,
                              std::string reason);

}  // namespace accelbench
