#pragma once

#include <map>
#include <vector>

/// What a stand-in library says of its one card. Each has only some of the library's functions.
struct PosedCard {
  /// Whether every question about it is refused.
  bool is_forbidden = false;
  unsigned volatile_errors = 0;
  unsigned aggregate_errors = 0;
  bool is_repair_pending = false;
  bool has_repair_failed = false;
  /// NVML's, by number. Those of links are the same on each of two links.
  std::map<unsigned, unsigned> fields;
  std::vector<unsigned> xids;
  unsigned char fabric_state = 0;
  unsigned xgmi_errors = 0;
};

[[gnu::visibility("default")]] PosedCard& posed_card();
