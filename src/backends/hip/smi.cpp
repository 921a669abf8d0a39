#include <amd_smi/amdsmi.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <limits>

#include "backends/gpu/runtime/management.hpp"
#include "core/error.hpp"
#include "core/health_fields.hpp"
#include "core/units.hpp"
#include "os/environment.hpp"

// Calls a function of the loaded library, typed by the header. False if it is missing or fails.
#define SMI_CALL(function, ...) call<decltype(function)>(#function, __VA_ARGS__)

namespace accelbench::gpu {
namespace {

using Processor = amdsmi_processor_handle;

const SharedLibrary& smi() try {
  static const SharedLibrary library = [] {
    const SharedLibrary loaded(ACCELBENCH_AMD_SMI);
    auto* start = loaded.find<decltype(amdsmi_init)>("amdsmi_init");
    if (start == nullptr || start(AMDSMI_INIT_AMD_GPUS) != AMDSMI_STATUS_SUCCESS)
      throw Unsupported("it cannot reach the amdgpu driver");
    return loaded;
  }();
  return library;
} catch (const Unsupported& problem) {
  throw Unsupported(fmt::format("AMD SMI did not start: {}", problem.what()));
}

template <typename Function, typename... Arguments>
bool call(const char* name, Arguments... arguments) {
  auto* function = smi().find<Function>(name);
  return function != nullptr && function(arguments...) == AMDSMI_STATUS_SUCCESS;
}

Processor card_at(const std::string& pci_address) {
  unsigned domain = 0;
  unsigned bus = 0;
  unsigned slot = 0;
  const bool parsed = std::sscanf(pci_address.c_str(), "%x:%x:%x", &domain, &bus, &slot) == 3;
  amdsmi_bdf_t address{};
  address.as_uint = uint64_t{domain} << 16 | bus << 8 | slot << 3;
  Processor card{};
  if (!parsed || !SMI_CALL(amdsmi_get_processor_handle_from_bdf, address, &card))
    throw Unsupported("AMD SMI gives no access to the card at " + pci_address);
  return card;
}

/// A figure that the card lacks has every bit set.
template <typename Number>
bool is_known(Number value) {
  return value != std::numeric_limits<Number>::max();
}

template <typename Number>
void set_known(Fields& fields, const char* name, Number value) {
  if (is_known(value)) fields.set(name, static_cast<int64_t>(value));
}

void set_generation(Fields& fields, const char* name, int64_t megatransfers) {
  constexpr std::array<int64_t, 6> kRates{2500, 5000, 8000, 16000, 32000, 64000};
  if (const auto* rate = std::ranges::find(kRates, megatransfers); rate != kRates.end())
    fields.set(name, int64_t{rate - kRates.begin() + 1});
}

Fields gauges_in(const amdsmi_gpu_metrics_t& metrics) {
  Fields read;
  // Each compute die has its own clock.
  int64_t dies = 0;
  int64_t megahertz = 0;
  for (const uint16_t clock : metrics.current_gfxclks) {
    if (!is_known(clock) || clock == 0) continue;
    ++dies;
    megahertz += clock;
  }
  if (dies > 0) read.set("core_clock_mhz", megahertz / dies);
  set_known(read, "memory_clock_mhz", metrics.current_uclk);
  set_known(read, "temperature_c", metrics.temperature_hotspot);
  set_generation(read, "pcie_generation", int64_t{metrics.pcie_link_speed} * 100);
  set_known(read, "pcie_width", metrics.pcie_link_width);
  if (is_known(metrics.current_socket_power))
    read.set("power_w", static_cast<double>(metrics.current_socket_power));
  return read;
}

/// The firmware counts the cycles in which each limit held the clocks down. The template lets this
/// compile against headers from before it did.
template <typename Metrics>
std::optional<std::vector<std::string>> throttling_between(const Metrics& before,
                                                           const Metrics& now) {
  if constexpr (requires { now.ppt_residency_acc; }) {
    if (!is_known(now.ppt_residency_acc)) return std::nullopt;
    const auto grew = [&](auto count) { return now.*count > before.*count; };
    std::vector<std::string> names;
    if (grew(&Metrics::ppt_residency_acc)) names.emplace_back("power_cap");
    if (grew(&Metrics::prochot_residency_acc)) names.emplace_back("hardware_slowdown");
    if (grew(&Metrics::socket_thm_residency_acc) || grew(&Metrics::hbm_thm_residency_acc) ||
        grew(&Metrics::vr_thm_residency_acc))
      names.emplace_back("thermal");
    return names;
  }
  return std::nullopt;
}

template <typename Metrics>
std::optional<int64_t> links_up_in(const Metrics& metrics) {
  if constexpr (requires { metrics.xgmi_link_status; }) {
    if (std::ranges::any_of(metrics.xgmi_link_status, is_known<uint16_t>))
      return std::ranges::count(metrics.xgmi_link_status, 1);
  }
  return std::nullopt;
}

/// Of every block that counts errors, since the driver was loaded: memory, the compute dies and
/// xGMI among them.
std::optional<amdsmi_error_count_t> errors_of(Processor card) {
  amdsmi_error_count_t total{};
  if (!SMI_CALL(amdsmi_get_gpu_total_ecc_count, card, &total)) return std::nullopt;
  // The library skips each block that it cannot read, and gives zeros if that is all of them.
  amdsmi_error_count_t of_memory{};
  if (total.correctable_count == 0 && total.uncorrectable_count == 0 &&
      !SMI_CALL(amdsmi_get_gpu_ecc_count, card, AMDSMI_GPU_BLOCK_UMC, &of_memory))
    return std::nullopt;
  return total;
}

class SmiSensors final : public Sensors {
 public:
  explicit SmiSensors(Processor card) : card_(card) {}

  Reading read() override {
    Reading reading{.counters = counters()};
    amdsmi_gpu_metrics_t metrics{};
    if (!SMI_CALL(amdsmi_get_gpu_metrics_info, card_, &metrics)) return reading;
    reading.gauges = gauges_in(metrics);
    set_known(reading.counters, "pcie_replays", metrics.pcie_replay_count_acc);
    reading.throttle_reasons = throttling_between(last_.value_or(metrics), metrics);
    last_ = metrics;
    return reading;
  }

 private:
  Fields counters() const {
    Fields read;
    uint64_t steps = 0;
    float microjoules = 0;
    uint64_t time = 0;
    if (SMI_CALL(amdsmi_get_energy_count, card_, &steps, &microjoules, &time) && is_known(steps))
      read.set("energy_j", static_cast<double>(steps) * microjoules * 1e-6);
    if (const auto errors = errors_of(card_)) {
      set_known(read, "ecc_corrected", errors->correctable_count);
      set_known(read, "ecc_uncorrected", errors->uncorrectable_count);
    }
    return read;
  }

  Processor card_;
  std::optional<amdsmi_gpu_metrics_t> last_;
};

std::optional<int64_t> uncorrected_errors(Processor card) {
  const std::optional<amdsmi_error_count_t> errors = errors_of(card);
  if (!errors || !is_known(errors->uncorrectable_count)) return std::nullopt;
  return static_cast<int64_t>(errors->uncorrectable_count);
}

void add_bad_pages(Processor card, Fields& state) {
  uint32_t count = 0;
  if (!SMI_CALL(amdsmi_get_gpu_bad_page_info, card, &count, nullptr)) return;
  // More pages may have gone bad by the second call.
  constexpr uint32_t kSpare = 1024;
  std::vector<amdsmi_retired_page_record_t> pages(count + kSpare);
  if (count > 0 && !SMI_CALL(amdsmi_get_gpu_bad_page_info, card, &count, pages.data())) return;
  pages.resize(std::min<size_t>(count, pages.size()));
  const auto has = [&](amdsmi_memory_page_status_t status) {
    return std::ranges::count(pages, status, &amdsmi_retired_page_record_t::status) > 0;
  };
  state.set(health::kBadPages, std::ssize(pages));
  state.set(health::kRepairPending, has(AMDSMI_MEM_PAGE_STATUS_PENDING));
  state.set(health::kRepairFailed, has(AMDSMI_MEM_PAGE_STATUS_UNRESERVABLE));
}

class SmiWatch final : public ErrorWatch {
 public:
  explicit SmiWatch(Processor card) : card_(card), last_(uncorrected_errors(card)) {}

  Fields incidents(bool /*of_links_too*/) override {
    const std::optional<int64_t> now = uncorrected_errors(card_);
    Fields counts;
    if (last_ && now && *now > *last_) counts.set(health::kErrorsInRun, *now - *last_);
    if (now) last_ = now;
    return counts;
  }

 private:
  Processor card_;
  std::optional<int64_t> last_;
};

/// Every process that has listed the cards has them open, this one included, so only those that
/// hold memory count.
std::optional<int64_t> other_processes(Processor card) {
  constexpr uint64_t kMoreThanListingTakes = 64 * kMiB;
  std::vector<amdsmi_proc_info_t> processes(256);
  auto count = static_cast<uint32_t>(processes.size());
  if (!SMI_CALL(amdsmi_get_gpu_process_list, card, &count, processes.data())) return std::nullopt;
  processes.resize(std::min<size_t>(count, processes.size()));
  return std::ranges::count_if(processes, [](const amdsmi_proc_info_t& process) {
    return process.memory_usage.vram_mem > kMoreThanListingTakes;
  });
}

}  // namespace

LibraryInfo smi_library() {
  amdsmi_version_t version{};
  const bool known = SMI_CALL(amdsmi_get_lib_version, &version) && version.build != nullptr;
  return {.name = "AMD SMI",
          .version = known ? version.build : "unknown",
          .path = library_path_of(smi().find<void>("amdsmi_init"))};
}

LibraryInfo driver_library(const std::string& pci_address) {
  amdsmi_driver_info_t driver{};
  const bool known = SMI_CALL(amdsmi_get_gpu_driver_info, card_at(pci_address), &driver);
  return {.name = "AMD driver", .version = known ? driver.driver_version : "unknown"};
}

Fields card_settings(const std::string& pci_address) {
  Processor card = card_at(pci_address);
  Fields settings;
  amdsmi_power_cap_info_t microwatts{};
  if (SMI_CALL(amdsmi_get_power_cap_info, card, 0, &microwatts) && microwatts.power_cap > 0) {
    settings.set("power_limit_w", static_cast<double>(microwatts.power_cap) / 1e6);
    settings.set("default_power_limit_w", static_cast<double>(microwatts.default_power_cap) / 1e6);
  }
  amdsmi_pcie_info_t link{};
  if (SMI_CALL(amdsmi_get_pcie_info, card, &link)) {
    set_generation(settings, "max_pcie_generation", link.pcie_static.max_pcie_speed);
    set_known(settings, "max_pcie_width", link.pcie_static.max_pcie_width);
  }
  uint64_t blocks = 0;
  if (SMI_CALL(amdsmi_get_gpu_ecc_enabled, card, &blocks))
    settings.set("ecc", (blocks & AMDSMI_GPU_BLOCK_UMC) != 0);
  amdsmi_vbios_info_t firmware{};
  if (SMI_CALL(amdsmi_get_gpu_vbios_info, card, &firmware)) settings.set("vbios", firmware.version);
  amdsmi_board_info_t board{};
  if (SMI_CALL(amdsmi_get_gpu_board_info, card, &board)) {
    if (const std::string serial = board.product_serial; !serial.empty() && serial != "N/A")
      settings.set("serial", serial);
  }
  // The sensor's enumerator was renamed between releases; the hot spot has always been number 1.
  int64_t celsius = 0;
  if (SMI_CALL(amdsmi_get_temp_metric, card, static_cast<amdsmi_temperature_type_t>(1),
               AMDSMI_TEMP_CRITICAL, &celsius) &&
      celsius > 0)
    settings.set(health::kSlowdownTemperature, celsius);
  constexpr uint32_t kLongestMode = 64;
  std::array<char, kLongestMode> mode{};
  if (SMI_CALL(amdsmi_get_gpu_compute_partition, card, mode.data(), kLongestMode))
    settings.set("compute_partition", mode.data());
  if (SMI_CALL(amdsmi_get_gpu_memory_partition, card, mode.data(), kLongestMode))
    settings.set("memory_partition", mode.data());
  if (const auto count = other_processes(card)) settings.set("other_processes", *count);
  return settings;
}

Fields card_health(const std::string& pci_address, bool /*has_peers*/) {
  Processor card = card_at(pci_address);
  Fields state;
  add_bad_pages(card, state);
  // Not `amdsmi_gpu_xgmi_error_status`: reading that clears it.
  amdsmi_error_count_t errors{};
  int64_t of_links = 0;
  if (SMI_CALL(amdsmi_get_gpu_ecc_count, card, AMDSMI_GPU_BLOCK_XGMI_WAFL, &errors) &&
      is_known(errors.uncorrectable_count)) {
    of_links = static_cast<int64_t>(errors.uncorrectable_count);
    state.set(health::kUncorrectedLinkErrors, of_links);
  }
  if (const auto all = uncorrected_errors(card))
    state.set(health::kVolatileErrors, std::max<int64_t>(*all - of_links, 0));
  return state;
}

std::unique_ptr<ErrorWatch> watch_errors(const std::string& pci_address, bool /*has_peers*/) {
  return std::make_unique<SmiWatch>(card_at(pci_address));
}

std::optional<int64_t> peer_links(const std::string& pci_address) {
  amdsmi_gpu_metrics_t metrics{};
  if (!SMI_CALL(amdsmi_get_gpu_metrics_info, card_at(pci_address), &metrics)) return std::nullopt;
  return links_up_in(metrics);
}

std::shared_ptr<Sensors> card_sensors(const std::string& pci_address) {
  return std::make_shared<SmiSensors>(card_at(pci_address));
}

}  // namespace accelbench::gpu
