#pragma once

#include "analysis/sighting.hpp"

namespace accelbench::analysis {

/// A figure that is worse than its peers' or than expected.
struct Shortfall {
  enum class Subject { device, link, group };

  Sighting at;
  Subject subject = Subject::device;
  int device = 0;
  /// A link's far end.
  std::string peer_host;
  int peer_device = 0;
  const Figure* figure = nullptr;
  double value = 0;
  double reference = 0;
  /// The logarithm of how many times slower than the reference it is.
  double gap = 0;
  Severity severity = Severity::watch;
  /// The figure, its reference, and where that came from.
  std::string text;
  /// For a group: those of its hosts that no healthy group clears.
  std::vector<std::string> suspects;
  bool below_expectation = false;
};

/// The median of the devices that did one case, beside the expectation that applied to them.
struct Typical {
  Case work;
  std::string model;
  std::string metric;
  std::string value;
  /// "expected 53.3 GB/s" or "limit 48.0 GB/s".
  std::string reference;
  std::string basis;
};

/// How much could be judged.
struct Coverage {
  size_t figures = 0;
  size_t rated = 0;
  /// Each benchmark and model that had neither peers nor an expectation.
  std::set<std::string> unrated;
  std::vector<Typical> typical;
  /// What an expectation could have applied to: the models, and each benchmark's metrics.
  std::set<std::string> models;
  std::map<std::string, std::set<std::string>> metrics;

  /// Each of `typical`, in words.
  std::vector<std::string> expectations() const;
};

/// Judges every device, link and group of these runs.
std::vector<Shortfall> find_shortfalls(const std::vector<const Run*>& runs,
                                       const Expectations& expectations, Coverage& coverage);

}  // namespace accelbench::analysis
