#pragma once

#include "analysis/pcie_link.hpp"

namespace accelbench::analysis {

/// Something in a record or its host's description that can explain a slow figure.
struct Clue {
  /// Whose fault it is. A fault of the set-up, such as traffic over TCP, fails the run and leaves
  /// its hosts undecided: it says nothing of the hardware.
  enum class Scope { device, host, setup };

  /// A word for machines, such as "pcie_link".
  std::string kind;
  std::string text;
  /// Set if it is a finding even where no figure is slow.
  std::optional<Severity> alone;
  Scope scope = Scope::device;
  /// Whether it can explain wrong data or a crash, and not only a slow figure.
  bool explains_failure = false;
};

class Evidence {
 public:
  Evidence(const std::vector<const Run*>& runs, const Expectations& expectations);

  /// The likeliest first.
  std::vector<Clue> clues(const Sighting& at) const;
  /// The bandwidth of the card's PCIe slot over that of the link which its model's figures were
  /// measured on: at most 1, and 1 where either is unknown or the site states the link.
  double slot_share(const Sighting& at) const;

 private:
  void add_driver(const Sighting& at, std::vector<Clue>& clues) const;

  const Expectations& expectations_;
  Slots slots_;
  /// For each model, how many hosts have each driver version.
  std::map<std::string, std::map<std::string, size_t>> drivers_;
};

}  // namespace accelbench::analysis
