#pragma once

#include <string_view>

// The names under which a back end reports a card's health among its details, and a host its RDMA
// ports among its facts. What could not be read is absent.
namespace accelbench::health {

/// The state when the run began, or was last resumed.
constexpr std::string_view kStatePrefix = "health.";
/// Uncorrected ECC errors since the driver was loaded or the card reset, and in its whole life.
constexpr const char* kVolatileErrors = "health.ecc_uncorrected_volatile";
constexpr const char* kAggregateErrors = "health.ecc_uncorrected_aggregate";
constexpr const char* kSramThresholdExceeded = "health.sram_threshold_exceeded";
constexpr const char* kRemappedRows = "health.remapped_rows";
constexpr const char* kRetiredPages = "health.retired_pages";
/// AMD's retired pages, whose limit its driver enforces.
constexpr const char* kBadPages = "health.bad_pages";
/// Of a row remap or a page retirement.
constexpr const char* kRepairPending = "health.memory_repair_pending";
constexpr const char* kRepairFailed = "health.memory_repair_failed";
/// What the driver asks for: "none", "reset" or "reboot".
constexpr const char* kRecoveryAction = "health.recovery_action";
/// "ready", "not_started", "in_progress" or "failed".
constexpr const char* kFabricState = "health.fabric_state";
/// NVLink replays and recoveries, which the link survived; and xGMI errors that it did not.
constexpr const char* kLinkErrors = "health.peer_link_errors";
constexpr const char* kUncorrectedLinkErrors = "health.peer_link_uncorrected";
/// Followed by the number: how often the kernel logged that Xid in the last day.
constexpr std::string_view kLoggedXid = "health.xid.";

// Counts of what happened during the run.
constexpr std::string_view kInRunPrefix = "in_run.";
constexpr std::string_view kXidInRun = "in_run.xid.";
constexpr const char* kErrorsInRun = "in_run.ecc_uncorrected";
constexpr const char* kLinkErrorsInRun = "in_run.peer_link_errors";
constexpr const char* kCrcErrorsInRun = "in_run.peer_link_crc_errors";
/// The time in which those CRC errors were counted.
constexpr const char* kCrcSecondsInRun = "in_run.peer_link_crc_seconds";

constexpr const char* kSlowdownTemperature = "slowdown_temperature_c";

/// How many accelerators the PCI bus has, whether or not a job may use them.
constexpr const char* kAccelerators = "accelerators";
/// How many RDMA ports there are. Each has three facts, as in `rdma.mlx5_0:1.gbps`.
constexpr const char* kRdmaPorts = "rdma_ports";
constexpr std::string_view kPortPrefix = "rdma.";
/// The adapter's model and the link layer. Ports of one kind are expected to be alike.
constexpr std::string_view kPortKind = ".kind";
constexpr std::string_view kPortActive = ".active";
constexpr std::string_view kPortRate = ".gbps";

}  // namespace accelbench::health
