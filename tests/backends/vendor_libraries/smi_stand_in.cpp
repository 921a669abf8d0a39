#include <amd_smi/amdsmi.h>

#include <cstdio>

#include "backends/vendor_libraries/posed_card.hpp"

PosedCard& posed_card() {
  static PosedCard card;
  return card;
}

namespace {

amdsmi_status_t answer() {
  return posed_card().is_forbidden ? AMDSMI_STATUS_NO_PERM : AMDSMI_STATUS_SUCCESS;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
amdsmi_status_t amdsmi_init(uint64_t) { return AMDSMI_STATUS_SUCCESS; }
amdsmi_status_t amdsmi_get_processor_handle_from_bdf(amdsmi_bdf_t, amdsmi_processor_handle*) {
  return AMDSMI_STATUS_SUCCESS;
}

amdsmi_status_t amdsmi_get_gpu_board_info(amdsmi_processor_handle, amdsmi_board_info_t* board) {
  std::snprintf(board->product_serial, sizeof board->product_serial, "692251001124");
  return answer();
}

amdsmi_status_t amdsmi_get_gpu_total_ecc_count(amdsmi_processor_handle,
                                               amdsmi_error_count_t* errors) {
  errors->uncorrectable_count = posed_card().volatile_errors + posed_card().xgmi_errors;
  return answer();
}

amdsmi_status_t amdsmi_get_gpu_ecc_count(amdsmi_processor_handle, amdsmi_gpu_block_t block,
                                         amdsmi_error_count_t* errors) {
  errors->uncorrectable_count =
      block == AMDSMI_GPU_BLOCK_XGMI_WAFL ? posed_card().xgmi_errors : 999;
  return answer();
}

amdsmi_status_t amdsmi_get_gpu_bad_page_info(amdsmi_processor_handle, uint32_t* count,
                                             amdsmi_retired_page_record_t* pages) {
  *count = 2;
  if (pages == nullptr) return answer();
  pages[0].status = posed_card().is_repair_pending ? AMDSMI_MEM_PAGE_STATUS_PENDING
                                                   : AMDSMI_MEM_PAGE_STATUS_RESERVED;
  pages[1].status = posed_card().has_repair_failed ? AMDSMI_MEM_PAGE_STATUS_UNRESERVABLE
                                                   : AMDSMI_MEM_PAGE_STATUS_RESERVED;
  return answer();
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
