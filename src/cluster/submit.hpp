#pragma once

#include "cluster/command_line.hpp"

namespace accelbench::cluster {

/// What both schedulers are told. `run.ranks` counts one node's.
struct Submission {
  RunOptions run;
  int nodes = 0;
  std::optional<int> gpus_per_node;
  /// Empty for the scheduler's choice.
  std::string node_list;
  std::string image;
  double time_limit = 4 * 3600;
  bool privileged = false;
  bool wait = false;

  /// Refuses whatever `run` would that needs no device, before the job waits in a queue.
  void validate() const;
};

struct SlurmOptions {
  std::string partition;
  std::string account;
  Words sbatch_arguments;
  /// bare, docker, apptainer or pyxis.
  std::string container;
  Words mounts;
};

struct KubernetesOptions {
  std::string name;
  std::string name_space;
  /// nvidia, amd, tpu or none.
  std::string accelerator = "nvidia";
  std::string volume_claim;
  std::string host_path;
  std::string shared_memory = "16GiB";
  /// Each is `KEY=VALUE`.
  Words selectors;
  Words resources;
};

// Each throws UsageError, with the scheduler's own message if it refuses.
ExitCode submit_to_slurm(Submission job, const SlurmOptions& options);
ExitCode submit_to_kubernetes(const Submission& job, KubernetesOptions options);

}  // namespace accelbench::cluster
