#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "analysis/health/evidence.hpp"
#include "core/health_fields.hpp"
#include "core/units.hpp"

namespace accelbench::analysis {
namespace {

using enum Severity;

// Both are DCGM's limits.
constexpr double kTooManyRetiredPages = 63;
constexpr double kFailingCrcErrorsPerSecond = 100;

constexpr const char* kReset = "drain the card and reset it; if it happens again, return it";
constexpr const char* kReturn = "run the vendor's field diagnostic, and return the card";
constexpr const char* kReseat = "reset the cards; if it happens again, have the baseboard serviced";

struct XidRule {
  int first;
  int last;
  Severity severity;
  const char* meaning;
};

// An Xid fails the card if NVIDIA's catalogue asks for a reset, a reboot or a repair. Unlisted ones
// are ignored: ordinary programs cause 13, 31, 43 and 45.
constexpr XidRule kXids[] = {
    {46, 46, fail, "the GPU stopped processing"},
    {48, 48, fail, "a double-bit ECC error"},
    {54, 54, fail, "auxiliary power is not connected"},
    {62, 62, fail, "a micro-controller halted"},
    {63, 63, watch, "memory was marked for remapping"},
    {64, 64, fail, "memory could not be remapped"},
    {74, 74, fail, "an NVLink error"},
    {79, 79, fail, "the GPU fell off the bus"},
    {92, 92, watch, "a high rate of single-bit ECC errors"},
    {94, 94, watch, "a contained memory error"},
    {95, 95, fail, "an uncontained memory error"},
    // The catalogue asks for a reset, but a program can cause it.
    {109, 109, watch, "a context switch timed out"},
    {110, 110, fail, "a security fault"},
    {119, 120, fail, "the GPU's system processor failed"},
    {136, 136, fail, "link training failed"},
    {140, 140, fail, "an unrecovered ECC error"},
    {143, 143, fail, "the GPU failed to initialise"},
    // Only a subcode says whether these are fatal. If one is, the driver asks for a reset.
    {144, 150, watch, "an NVLink error"},
    {155, 155, fail, "an NVLink error"},
    {156, 156, fail, "a part of the GPU was retired"},
    {158, 158, fail, "a fatal timeout"},
};

class Examination {
 public:
  explicit Examination(const Fields& details) : details_(details) {}

  std::vector<Evidence> run() {
    if (is_set("lost"))
      add("lost", fail, "the driver has lost the card, as when it falls off the bus",
          "drain the host and power-cycle it; if it happens again, reseat or return the card");
    memory();
    xids();
    links();
    if (const std::string action = results::text_in(details_, health::kRecoveryAction);
        !action.empty() && action != "none")
      add("recovery", fail, "the driver asks for a " + action, kReset);
    std::ranges::stable_sort(evidence_, std::greater{}, &Evidence::alone);
    return std::move(evidence_);
  }

 private:
  double count(const char* name) const { return results::number_in(details_, name).value_or(0); }
  bool is_set(const char* name) const { return results::flag_in(details_, name) == true; }
  void add(const char* kind, Severity severity, std::string text, const char* remedy) {
    evidence_.push_back({kind, std::move(text), severity, Evidence::Scope::device, true, remedy});
  }

  void memory() {
    if (is_set(health::kRepairFailed))
      add("memory_repair", fail, "bad memory could not be remapped or retired", kReturn);
    if (is_set(health::kRepairPending))
      add("memory_repair", fail, "bad memory waits to be remapped or retired", kReset);
    if (const double pages = count(health::kRetiredPages); pages >= kTooManyRetiredPages)
      add("memory_repair", fail, fmt::format("{} pages of memory are retired", pages), kReturn);
    if (is_set(health::kSramThresholdExceeded))
      add("ecc", fail, "uncorrected SRAM errors have passed the vendor's threshold", kReturn);

    const double repairs =
        count(health::kRemappedRows) + count(health::kRetiredPages) + count(health::kBadPages);
    if (const double errors = count(health::kErrorsInRun); errors > 0)
      add("ecc", fail, fmt::format("{} uncorrected ECC errors during the run", errors), kReset);
    if (const double errors = count(health::kVolatileErrors); errors > 0) {
      add("ecc", fail, fmt::format("{} uncorrected ECC errors since its last reset", errors),
          kReset);
    } else if (const double ever = count(health::kAggregateErrors); ever > 0 && repairs == 0) {
      add("ecc", watch,
          fmt::format("{} uncorrected ECC errors in its life, and no memory remapped", ever),
          "run soak on it");
    }
  }

  void xids() {
    // The log does not say whether the card was reset afterwards. A newer driver does.
    const bool has_recovered = details_.is(health::kRecoveryAction, "none");
    for (const auto& [name, times] : details_) {
      const bool in_run = name.starts_with(health::kXidInRun);
      if (!in_run && !name.starts_with(health::kLoggedXid)) continue;
      const long number = std::strtol(name.c_str() + name.rfind('.') + 1, nullptr, 10);
      const auto* rule = std::ranges::find_if(
          kXids, [&](const XidRule& each) { return each.first <= number && number <= each.last; });
      if (rule == std::end(kXids)) continue;
      add("xid", in_run || !has_recovered ? rule->severity : watch,
          fmt::format("Xid {} {}: {}", number, in_run ? "during the run" : "in the kernel's log",
                      rule->meaning),
          kReset);
    }
  }

  void links() {
    if (const double errors = count(health::kUncorrectedLinkErrors); errors > 0)
      add("peer_link_errors", fail, fmt::format("{} uncorrected errors on its peer links", errors),
          kReseat);
    if (const double errors = count(health::kLinkErrorsInRun); errors > 0) {
      add("peer_link_errors", fail,
          fmt::format("{} replays or recoveries on its peer links during the run", errors),
          kReseat);
    } else if (const double earlier = count(health::kLinkErrors); earlier > 0) {
      add("peer_link_errors", watch,
          fmt::format("{} replays or recoveries on its peer links before the run", earlier),
          "run transfer.peer, which fails if they rise");
    }
    if (const double errors = count(health::kCrcErrorsInRun); errors > 0) {
      const double seconds = std::max(count(health::kCrcSecondsInRun), 1.0);
      add("peer_link_errors", errors >= kFailingCrcErrorsPerSecond * seconds ? fail : watch,
          fmt::format("{} CRC errors on its peer links in {:.0f} s", errors, seconds), kReseat);
    }
    if (std::string state = results::text_in(details_, health::kFabricState);
        !state.empty() && state != "ready") {
      std::ranges::replace(state, '_', ' ');
      add("fabric", fail, "the NVLink fabric is not ready (" + state + ")",
          "check that the fabric manager runs and has the driver's version");
      evidence_.back().scope = Evidence::Scope::host;
    }
  }

  const Fields& details_;
  std::vector<Evidence> evidence_;
};

// A shorter copy may end before an idle link has woken.
constexpr double kSizeThatLoadsLink = 16 * kMiB;

}  // namespace

std::vector<Evidence> card_health(const Fields& details) { return Examination(details).run(); }

std::optional<Evidence> missing_peer_links(const Fields& card, const std::map<int, Fields>& cards,
                                           double stated) {
  using results::number_in;
  const std::optional<double> up = number_in(card, "peer_links");
  if (!up) return std::nullopt;
  double expected = stated;
  int linked = 0;
  for (const auto& [index, other] : cards) {
    if (stated > 0 || number_in(other, "multiprocessors") != number_in(card, "multiprocessors"))
      continue;
    const double theirs = number_in(other, "peer_links").value_or(0);
    expected = std::max(expected, theirs);
    linked += theirs > 0 ? 1 : 0;
  }
  if (*up >= expected) return std::nullopt;
  const bool is_amds = results::text_in(card, "architecture").starts_with("gfx");
  // Bridges join PCIe cards in twos or fours, and may leave some out. A switch leaves out none.
  const bool may_lack_a_bridge = stated == 0 && *up == 0 && (linked == 1 || linked % 2 == 0) &&
                                 card.find(health::kFabricState) == nullptr && !is_amds;
  return Evidence{
      .kind = "peer_links",
      .text = fmt::format("only {} of {} peer links are up", *up, expected),
      .alone = may_lack_a_bridge ? watch : fail,
      .remedy = may_lack_a_bridge ? "if it has a bridge, reseat that"
                : is_amds
                    ? "power-cycle the host; if the link stays down, have it serviced"
                    : "check that the fabric manager runs and has the driver's version, then reset "
                      "the card; if this model has fewer by design, say so in a --profile"};
}

PcieLink PcieLink::of_slot(const Fields& card) {
  return {results::number_in(card, "max_pcie_generation").value_or(0),
          results::number_in(card, "max_pcie_width").value_or(0)};
}

PcieLink PcieLink::under_load(const Observation& at) {
  const results::Telemetry& seen = at.member->telemetry;
  const Case& work = *at.record->work;
  if (seen.pcie_generation + seen.pcie_width == 0 || work.traits.part != Part::host_link) return {};
  const bool is_awake =
      results::number_in(work.params, "size").value_or(kSizeThatLoadsLink) >= kSizeThatLoadsLink;
  return {is_awake ? seen.pcie_generation : 0, seen.pcie_width};
}

PcieLink PcieLink::or_else(const PcieLink& other) const {
  return {generation > 0 ? generation : other.generation, width > 0 ? width : other.width};
}

bool PcieLink::is_below(const PcieLink& other) const {
  return (generation > 0 && generation < other.generation) || (width > 0 && width < other.width);
}

double PcieLink::bandwidth() const {
  // Gen1 and Gen2 use 8b/10b; from Gen3's 8 GT/s with 128b/130b, each generation doubles.
  const double lane =
      generation < 3 ? 0.25 * generation : 128.0 / 130 * std::exp2(std::min(generation, 10.0) - 3);
  return lane * width;
}

std::string PcieLink::text() const { return fmt::format("Gen{} x{}", generation, width); }

PcieLink required_link(const ModelProfile& profile, const PcieLink& slot) {
  const PcieLink stated{profile.pcie_generation, profile.pcie_width};
  if (profile.site_states_link) return stated.or_else(slot);
  // A GPU beside a Grace CPU uses one lane by design, however many it is capable of.
  const PcieLink best = slot.or_else(stated);
  const PcieLink most = stated.or_else(slot);
  return {std::min(best.generation, most.generation), std::min(best.width, most.width)};
}

}  // namespace accelbench::analysis
