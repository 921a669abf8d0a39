#pragma once

#include "device/communicator.hpp"

// Collectives through NCCL, or a library with its interface. The vendor's folder supplies
// `nccl_platform.hpp`.
namespace accelbench::gpu::nccl {

LibraryInfo library();

std::unique_ptr<Communicator> connect(Exchange& ranks, int device, double deadline);

}  // namespace accelbench::gpu::nccl
