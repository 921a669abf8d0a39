#pragma once

#include "importers/log.hpp"
#include "results/status.hpp"

namespace accelbench::importers {

/// A line that says why a job ended early.
struct Stop {
  /// One failure sets off others, and of several stops the weightiest is taken for the cause.
  enum class Weight {
    /// A launcher's report that a process ended.
    echo,
    ordinary,
    /// The job asked for too much, so the other ranks' errors are consequences.
    misuse,
    /// Only the printing rank's own card can have caused it.
    own_card,
  };

  Weight weight = Weight::ordinary;
  /// Nothing where no hardware is implicated, as for a user's error or a cancelled job.
  std::optional<FailureKind> failure;
  int64_t line = 0;
  int64_t time = 0;
  std::string rank;
  std::string text;

  static Stop at(const Line& line, std::optional<FailureKind> failure,
                 Weight weight = Weight::ordinary);
};

/// Knows the words of CUDA, HIP, NCCL, Python, the shell and the launchers.
std::optional<Stop> stop_in(const Line& line);

/// Keeps the first of the weightiest.
void keep_cause(std::optional<Stop>& cause, const Stop& stop);

}  // namespace accelbench::importers
