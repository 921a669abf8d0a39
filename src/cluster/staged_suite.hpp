#pragma once

#include "cluster/trial.hpp"

namespace accelbench::cluster {

/// Each stage of a suite, as the text of a plain suite.
using StagedSuite = std::map<Stage, std::string>;

/// Empty unless these arguments of `run` name a suite that has stages. Throws UsageError.
StagedSuite staged_suite_in(const Words& arguments);

/// Where a run keeps a stage's suite, so that every node and every resumption reads the same.
std::string suite_file_of(Stage stage, const std::string& run_folder);
/// Empty unless the folder is that of a staged run.
StagedSuite staged_suite_of_run(const std::string& run_folder);

}  // namespace accelbench::cluster
