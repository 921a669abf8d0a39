#pragma once

#include <set>

#include "results/run.hpp"

// What a vendor asks for with a returned card.
namespace accelbench::report {

/// One record's account of one card.
struct Appearance {
  const results::Run* run = nullptr;
  const results::Result* result = nullptr;
  const results::Member* member = nullptr;

  /// The record's own account, completed from run.json.
  results::Card card() const;
  /// What run.json has for the card; empty if it describes another in that place.
  const Fields& details() const;
  std::string run_id() const;
  /// Null if the record has none for this card.
  const results::Timeline* timeline() const;
};

/// A group's ranks, or else the record's own device.
std::vector<Appearance> appearances_in(const results::Run& run, const results::Result& result);

/// Under load, over any number of records.
struct Conditions {
  /// The highest of each, or 0 if it was not read.
  double temperature_c = 0;
  double power_w = 0;
  /// The sum of each counter that was read.
  std::map<std::string, double> errors;
  std::set<std::string> throttle_reasons;

  void add(const results::Telemetry& telemetry);
  /// "ecc_corrected=3 pcie_replays=12", "none", or nothing if no counter was read.
  std::string errors_text() const;
  std::string throttle_text() const;
};

/// As records write it; empty for 0.
std::string time_text(int64_t time);
/// "a=1 b=x", without the card's identity.
std::string details_text(const Fields& details);
/// A whole number in full, and another to six digits.
std::string number_text(double value);

}  // namespace accelbench::report
