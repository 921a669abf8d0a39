#pragma once

#include <functional>

#include "cluster/command_line.hpp"
#include "results/run.hpp"

namespace accelbench::cluster {

/// In the order that they run. A roll call asks whether a node still answers, and is in no suite.
enum class Stage { node, devices, links, pairs, cluster, roll_call };

const char* name_of(Stage stage);

/// One stage's cases on some nodes. It is a run of its own, so a fault costs only this.
struct Trial {
  Stage stage = Stage::node;
  Words nodes;
  int ranks_per_node = 1;

  /// What came of it, which may be nothing.
  results::Run run;
  /// Why it stopped short of a verdict; empty if it did not.
  std::string trouble;

  /// Its folder within the run's `stages`: the same for the same stage and nodes.
  std::string name() const;
  /// The first record that failed or crashed, or null.
  const results::Result* broken() const;
};

/// Runs trials on disjoint nodes all at once, and fills in what came of each.
using RunRound = std::function<void(std::vector<Trial>& round)>;

}  // namespace accelbench::cluster
