#pragma once

#include "cluster/trial.hpp"

namespace accelbench::cluster {

/// The nodes that a staged run has, and how to reach them.
struct Allocation {
  Words nodes;
  bool is_slurms = false;
  /// What starts accelbench on a node: more options for srun if any, then a command.
  Words program;
  /// Those of `nodes` that an earlier job of this run had and Slurm has since lost, and how.
  std::map<std::string, std::string> lost;

  /// The surrounding Slurm job's nodes, or else this host. Throws UsageError.
  static Allocation of_this_process(Words program);
};

/// Runs each trial as `accelbench run` in a folder of its own under `options.out`. One that is
/// there already is only read, or finished.
void run_trials(std::vector<Trial>& round, const Allocation& allocation, const RunOptions& options);

}  // namespace accelbench::cluster
