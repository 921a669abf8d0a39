#pragma once

#include <map>

#include "cluster/command_line.hpp"

// Each throws UsageError if Slurm's command is missing, or refuses.
namespace accelbench::cluster {

/// Spells out a list such as `n[1-4]`.
Words nodes_in(const std::string& list);

/// Those of the nodes that Slurm would give to no job, each with its state and the reason.
std::map<std::string, std::string> unavailable_among(const Words& nodes);

enum class JobState {
  /// Waiting or running.
  alive,
  /// The node that ran its script has died. Slurm may still hold the others for it.
  beheaded,
  ended,
  /// The controller did not answer.
  unknown,
};

JobState state_of_job(const std::string& id);

}  // namespace accelbench::cluster
