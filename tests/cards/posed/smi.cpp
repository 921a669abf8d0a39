// What AMD SMI says of the posed cards. The plug-in does without the functions that are not here.

#include <amd_smi/amdsmi.h>

#include <array>
#include <cstring>

#include "cards/posed/pose.hpp"

namespace cards {
namespace {

/// A handle points to its card's first device.
int first_device(amdsmi_processor_handle card) { return *static_cast<const int*>(card); }

/// The library has no word for a card that is lost: it just cannot read the driver's files.
template <typename T>
amdsmi_status_t answer(amdsmi_processor_handle card, T* result, std::type_identity_t<T> value) {
  if (is_lost(first_device(card))) return AMDSMI_STATUS_NO_PERM;
  *result = value;
  return AMDSMI_STATUS_SUCCESS;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

amdsmi_status_t amdsmi_init(uint64_t) {
  return pose().no_smi != 0 ? AMDSMI_STATUS_DRIVER_NOT_LOADED : AMDSMI_STATUS_SUCCESS;
}

amdsmi_status_t amdsmi_get_processor_handle_from_bdf(amdsmi_bdf_t address,
                                                     amdsmi_processor_handle* card) {
  static std::array<int, kMostCards> devices{0, 1, 2, 3, 4, 5, 6, 7};
  const int first = (static_cast<int>(address.as_uint >> 8 & 0xFF) - kFirstBus) * pose().partitions;
  if (address.as_uint >> 16 != kDomain || (address.as_uint & 0xFF) != 0 || !exists(first))
    return AMDSMI_STATUS_API_FAILED;
  *card = &devices.at(first);
  return AMDSMI_STATUS_SUCCESS;
}

amdsmi_status_t amdsmi_get_gpu_compute_partition(amdsmi_processor_handle card, char* mode,
                                                 uint32_t length) {
  const int parts = pose().partitions;
  std::snprintf(mode, length, "_PX");
  return answer(card, mode, parts == 1 ? 'S' : parts == 2 ? 'D' : parts == 4 ? 'Q' : 'C');
}

amdsmi_status_t amdsmi_get_pcie_info(amdsmi_processor_handle card, amdsmi_pcie_info_t* link) {
  link->pcie_static.max_pcie_speed = 32000;
  return answer(card, &link->pcie_static.max_pcie_width, 16);
}

amdsmi_status_t amdsmi_get_gpu_metrics_info(amdsmi_processor_handle card,
                                            amdsmi_gpu_metrics_t* metrics) {
  const int device = first_device(card);
  std::memset(metrics, 0xFF, sizeof *metrics);
  // One port of the eight is unused.
  for (int link = 0; link < kLinks; ++link) {
    metrics->xgmi_link_status[link + 1] =
        link < pose().links_up(device) ? AMDSMI_XGMI_LINK_UP : AMDSMI_XGMI_LINK_DOWN;
  }
  metrics->pcie_link_speed = 320;
  return answer(card, &metrics->pcie_link_width,
                pose().share_a_card(device, pose().narrow) ? 8 : 16);
}

amdsmi_status_t amdsmi_get_gpu_process_list(amdsmi_processor_handle card, uint32_t* count,
                                            amdsmi_proc_info_t*) {
  return answer(card, count, 0);
}

amdsmi_status_t amdsmi_get_gpu_ecc_count(amdsmi_processor_handle card, amdsmi_gpu_block_t block,
                                         amdsmi_error_count_t* errors) {
  if (pose().no_counts != 0) return AMDSMI_STATUS_NOT_SUPPORTED;
  const int device = first_device(card);
  const bool is_noisy =
      block == AMDSMI_GPU_BLOCK_XGMI_WAFL && pose().share_a_card(device, pose().noisy_link);
  return answer(card, &errors->uncorrectable_count,
                block == AMDSMI_GPU_BLOCK_UMC ? ecc_errors(device)
                : is_noisy                    ? 3
                                              : 0);
}

/// Like AMD's, it succeeds even if it can read no block.
amdsmi_status_t amdsmi_get_gpu_total_ecc_count(amdsmi_processor_handle card,
                                               amdsmi_error_count_t* errors) {
  for (const amdsmi_gpu_block_t block : {AMDSMI_GPU_BLOCK_UMC, AMDSMI_GPU_BLOCK_XGMI_WAFL}) {
    amdsmi_error_count_t of_block{};
    if (amdsmi_get_gpu_ecc_count(card, block, &of_block) == AMDSMI_STATUS_SUCCESS)
      errors->uncorrectable_count += of_block.uncorrectable_count;
  }
  return AMDSMI_STATUS_SUCCESS;
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace cards
