#pragma once

#include "backends/gpu/runtime/modules.hpp"
#include "device/communicator.hpp"

// A back end's side of the module that links NCCL, or a library with its interface.
namespace accelbench::gpu::nccl {

class CollectivesModule : public Module {
 public:
  virtual std::unique_ptr<Communicator> connect(Exchange& ranks, int device, double deadline) = 0;
};

/// The library, or why it is missing.
LibraryInfo library();

std::unique_ptr<Communicator> connect_ranks(Exchange& ranks, int device, double deadline);

void allow_shared_devices(int rank, bool on_one_host);

}  // namespace accelbench::gpu::nccl
