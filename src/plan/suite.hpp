#pragma once

#include <array>
#include <map>
#include <string>
#include <vector>

#include "bench/benchmark.hpp"

namespace YAML {
class Node;
}

namespace accelbench {

/// A benchmark and the values to sweep, before they are multiplied into cases.
struct Entry {
  enum class Only { anywhere, cpu, accelerator };

  const Benchmark* benchmark = nullptr;
  /// Parameters that are not here keep their defaults.
  std::map<std::string, std::vector<Value>> sweep;
  bool optional = false;
  Only only = Only::anywhere;
  /// "FILE:LINE", or the argument that chose it.
  std::string place;
};

struct Suite {
  std::string name;
  std::string description;
  std::vector<Entry> entries;
  /// For another tool's file: how it was translated, and the cases that could not be.
  std::vector<std::string> notes;
  std::vector<std::string> left_out;
  /// Values for some of `kLibtpuVariables`.
  Fields libtpu;
};

/// The variables that a suite may give libtpu.
inline constexpr std::array kLibtpuVariables{"LIBTPU_INIT_ARGS", "TPU_PREMAPPED_BUFFER_SIZE",
                                             "TPU_PREMAPPED_BUFFER_TRANSFER_THRESHOLD_BYTES"};

// Both throw UsageError, with the file and line.
Suite load_suite(const std::string& path);
Suite parse_suite(const std::string& text, const std::string& path);

/// Whether this mapping is a configuration of accelerator-microbenchmarks, in any of its dialects.
bool is_microbenchmarks_file(const YAML::Node& root);
/// Its host-device benchmarks as ours, with a note on whatever has no counterpart. Throws
/// UsageError, with the file and line.
Suite read_microbenchmarks_file(const YAML::Node& root, const std::string& path);

/// The suites that come with the program: each name with its file.
std::map<std::string, std::string> shipped_suites();

}  // namespace accelbench
