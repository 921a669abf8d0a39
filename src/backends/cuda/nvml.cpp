#include "backends/cuda/nvml.hpp"

#include <array>

#include "backends/cuda/nvml_call.hpp"
#include "core/health_fields.hpp"

namespace accelbench::cuda {
namespace {

std::vector<std::string> throttle_names(uint64_t reasons) {
  constexpr std::array<std::pair<uint64_t, const char*>, 7> kNames{{
      {nvmlClocksThrottleReasonApplicationsClocksSetting, "clock_setting"},
      {nvmlClocksThrottleReasonSwPowerCap, "power_cap"},
      {nvmlClocksThrottleReasonHwSlowdown, "hardware_slowdown"},
      {nvmlClocksThrottleReasonSyncBoost, "sync_boost"},
      {nvmlClocksThrottleReasonSwThermalSlowdown, "thermal"},
      {nvmlClocksThrottleReasonHwThermalSlowdown, "hardware_thermal"},
      {nvmlClocksThrottleReasonHwPowerBrakeSlowdown, "power_brake"},
  }};
  std::vector<std::string> names;
  for (const auto& [bit, name] : kNames) {
    if ((reasons & bit) != 0) names.emplace_back(name);
  }
  return names;
}

class NvmlSensors final : public Sensors {
 public:
  explicit NvmlSensors(nvmlDevice_t card) : card_(card) {}

  Reading read() override {
    Reading reading{.gauges = gauges(), .counters = counters()};
    unsigned long long reasons = 0;
    if (NVML_CALL(nvmlDeviceGetCurrentClocksThrottleReasons, card_, &reasons))
      reading.throttle_reasons = throttle_names(reasons);
    return reading;
  }

 private:
  Fields gauges() const {
    Fields read;
    unsigned level = 0;
    if (NVML_CALL(nvmlDeviceGetClockInfo, card_, NVML_CLOCK_SM, &level))
      read.set("core_clock_mhz", int64_t{level});
    if (NVML_CALL(nvmlDeviceGetClockInfo, card_, NVML_CLOCK_MEM, &level))
      read.set("memory_clock_mhz", int64_t{level});
    if (NVML_CALL(nvmlDeviceGetTemperature, card_, NVML_TEMPERATURE_GPU, &level))
      read.set("temperature_c", int64_t{level});
    if (NVML_CALL(nvmlDeviceGetCurrPcieLinkGeneration, card_, &level))
      read.set("pcie_generation", int64_t{level});
    if (NVML_CALL(nvmlDeviceGetCurrPcieLinkWidth, card_, &level))
      read.set("pcie_width", int64_t{level});

    // The plain call averages over a second, which is longer than most cases.
    nvmlFieldValue_t power{};
    power.fieldId = NVML_FI_DEV_POWER_INSTANT;
    if (NVML_CALL(nvmlDeviceGetFieldValues, card_, 1, &power) && power.nvmlReturn == NVML_SUCCESS) {
      read.set("power_w", power.value.uiVal * 1e-3);
    } else if (NVML_CALL(nvmlDeviceGetPowerUsage, card_, &level)) {
      read.set("power_w", level * 1e-3);
    }
    return read;
  }

  Fields counters() const {
    Fields read;
    unsigned long long total = 0;
    if (NVML_CALL(nvmlDeviceGetTotalEnergyConsumption, card_, &total))
      read.set("energy_j", static_cast<double>(total) * 1e-3);
    for (const auto& [kind, name] :
         {std::pair{NVML_MEMORY_ERROR_TYPE_CORRECTED, "ecc_corrected"},
          std::pair{NVML_MEMORY_ERROR_TYPE_UNCORRECTED, "ecc_uncorrected"}}) {
      if (NVML_CALL(nvmlDeviceGetTotalEccErrors, card_, kind, NVML_VOLATILE_ECC, &total))
        read.set(name, static_cast<int64_t>(total));
    }
    unsigned replays = 0;
    if (NVML_CALL(nvmlDeviceGetPcieReplayCounter, card_, &replays))
      read.set("pcie_replays", int64_t{replays});
    return read;
  }

  nvmlDevice_t card_;
};

}  // namespace

LibraryInfo driver_library() {
  std::array<char, NVML_SYSTEM_DRIVER_VERSION_BUFFER_SIZE> version{};
  const bool known =
      NVML_CALL(nvmlSystemGetDriverVersion, version.data(), NVML_SYSTEM_DRIVER_VERSION_BUFFER_SIZE);
  return {.name = "NVIDIA driver",
          .version = known ? version.data() : "unknown",
          .path = library_path_of(nvml().find<void>("nvmlInit_v2"))};
}

Fields card_settings(const std::string& pci_address) {
  nvmlDevice_t card = card_at(pci_address);
  Fields settings;
  unsigned level = 0;
  if (NVML_CALL(nvmlDeviceGetEnforcedPowerLimit, card, &level))
    settings.set("power_limit_w", level * 1e-3);
  if (NVML_CALL(nvmlDeviceGetPowerManagementDefaultLimit, card, &level))
    settings.set("default_power_limit_w", level * 1e-3);
  if (NVML_CALL(nvmlDeviceGetMaxClockInfo, card, NVML_CLOCK_SM, &level))
    settings.set("max_core_clock_mhz", int64_t{level});
  if (NVML_CALL(nvmlDeviceGetMaxClockInfo, card, NVML_CLOCK_MEM, &level))
    settings.set("max_memory_clock_mhz", int64_t{level});
  if (NVML_CALL(nvmlDeviceGetMaxPcieLinkGeneration, card, &level))
    settings.set("max_pcie_generation", int64_t{level});
  if (NVML_CALL(nvmlDeviceGetMaxPcieLinkWidth, card, &level))
    settings.set("max_pcie_width", int64_t{level});
  if (NVML_CALL(nvmlDeviceGetTemperatureThreshold, card, NVML_TEMPERATURE_THRESHOLD_SLOWDOWN,
                &level) &&
      level > 0)
    settings.set(health::kSlowdownTemperature, int64_t{level});
  std::array<char, NVML_DEVICE_SERIAL_BUFFER_SIZE> serial{};
  if (NVML_CALL(nvmlDeviceGetSerial, card, serial.data(), NVML_DEVICE_SERIAL_BUFFER_SIZE) &&
      serial[0] != 0)
    settings.set("serial", serial.data());
  nvmlEnableState_t ecc{};
  nvmlEnableState_t pending{};
  if (NVML_CALL(nvmlDeviceGetEccMode, card, &ecc, &pending))
    settings.set("ecc", ecc == NVML_FEATURE_ENABLED);
  std::array<char, NVML_DEVICE_VBIOS_VERSION_BUFFER_SIZE> firmware{};
  if (NVML_CALL(nvmlDeviceGetVbiosVersion, card, firmware.data(),
                NVML_DEVICE_VBIOS_VERSION_BUFFER_SIZE))
    settings.set("vbios", firmware.data());
  // Asked for none, NVML says how many there are. This process has not opened the card yet.
  auto* processes = nvml().find<decltype(nvmlDeviceGetComputeRunningProcesses_v3)>(
      "nvmlDeviceGetComputeRunningProcesses_v3");
  unsigned count = 0;
  const nvmlReturn_t status =
      processes == nullptr ? NVML_ERROR_NOT_SUPPORTED : processes(card, &count, nullptr);
  if (status == NVML_SUCCESS || status == NVML_ERROR_INSUFFICIENT_SIZE)
    settings.set("other_processes", int64_t{count});
  return settings;
}

std::optional<int64_t> peer_links(const std::string& pci_address) {
  nvmlDevice_t card = card_at(pci_address);
  std::optional<int64_t> up;
  for (unsigned link = 0; link < NVML_NVLINK_MAX_LINKS; ++link) {
    nvmlEnableState_t state{};
    if (NVML_CALL(nvmlDeviceGetNvLinkState, card, link, &state))
      up = up.value_or(0) + (state == NVML_FEATURE_ENABLED ? 1 : 0);
  }
  return up;
}

std::shared_ptr<Sensors> card_sensors(const std::string& pci_address) {
  return std::make_shared<NvmlSensors>(card_at(pci_address));
}

}  // namespace accelbench::cuda
