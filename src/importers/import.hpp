#pragma once

#include <string>
#include <vector>

#include "core/fields.hpp"

namespace accelbench::importers {

struct ImportOptions {
  /// The whole command line, for run.json.
  std::vector<std::string> command;
  std::vector<std::string> files;
  std::string out;
  // What a file does not say of itself. `{file}` in the host stands for the file's name.
  std::string host;
  std::string device;
  Fields params;
  std::string collective;
};

struct Imported {
  /// A line for each file.
  std::vector<std::string> summaries;
  std::vector<std::string> notes;
  /// Whether some record is inconclusive, as one of a log that was cut short is.
  bool torn = false;
};

/// Writes a new run folder. Throws UsageError, having written nothing, unless every file is read.
Imported import_files(const ImportOptions& options);

}  // namespace accelbench::importers
