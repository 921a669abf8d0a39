#include <nvml.h>

#include <cstdio>
#include <span>

#include "backends/vendor_libraries/posed_card.hpp"

PosedCard& posed_card() {
  static PosedCard card;
  return card;
}

namespace {

nvmlReturn_t answer() {
  return posed_card().is_forbidden ? NVML_ERROR_NO_PERMISSION : NVML_SUCCESS;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
nvmlReturn_t nvmlInit_v2() { return NVML_SUCCESS; }
nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char*, nvmlDevice_t*) { return NVML_SUCCESS; }

nvmlReturn_t nvmlDeviceGetSerial(nvmlDevice_t, char* serial, unsigned length) {
  std::snprintf(serial, length, "1650123");
  return answer();
}

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t, nvmlMemoryErrorType_t type,
                                         nvmlEccCounterType_t since, unsigned long long* count) {
  *count = type == NVML_MEMORY_ERROR_TYPE_CORRECTED ? 999
           : since == NVML_VOLATILE_ECC             ? posed_card().volatile_errors
                                                    : posed_card().aggregate_errors;
  return answer();
}

nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t, unsigned* corrected, unsigned* uncorrected,
                                       unsigned* pending, unsigned* failed) {
  *corrected = 1;
  *uncorrected = 2;
  *pending = posed_card().is_repair_pending ? 1 : 0;
  *failed = posed_card().has_repair_failed ? 1 : 0;
  return posed_card().fields.contains(NVML_FI_DEV_RETIRED_DBE) ? NVML_ERROR_NOT_SUPPORTED
                                                               : answer();
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t, int count, nvmlFieldValue_t* values) {
  for (nvmlFieldValue_t& each : std::span(values, count)) {
    const bool is_known = posed_card().fields.contains(each.fieldId) && each.scopeId < 2;
    each.nvmlReturn = is_known ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
    each.valueType = NVML_VALUE_TYPE_UNSIGNED_LONG_LONG;
    each.value.ullVal = is_known ? posed_card().fields[each.fieldId] : 999;
  }
  return answer();
}

nvmlReturn_t nvmlDeviceGetGpuFabricInfo(nvmlDevice_t, nvmlGpuFabricInfo_t* fabric) {
  fabric->state = posed_card().fabric_state;
  return answer();
}

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t* set) {
  *set = reinterpret_cast<nvmlEventSet_t>(&posed_card());
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t, unsigned long long, nvmlEventSet_t) {
  return answer();
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t, nvmlEventData_t* event, unsigned) {
  if (posed_card().xids.empty()) return NVML_ERROR_TIMEOUT;
  event->eventType = nvmlEventTypeXidCriticalError;
  event->eventData = posed_card().xids.back();
  posed_card().xids.pop_back();
  return NVML_SUCCESS;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
