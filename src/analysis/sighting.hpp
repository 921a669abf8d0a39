#pragma once

#include "analysis/expectations.hpp"

namespace accelbench::analysis {

enum class Severity { watch, fail };

/// Where something was seen.
struct Sighting {
  const Run* run = nullptr;
  const Result* result = nullptr;
  /// The record's own device, or one of its ranks.
  const Member* member = nullptr;
};

}  // namespace accelbench::analysis
