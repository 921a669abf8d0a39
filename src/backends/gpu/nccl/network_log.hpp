#pragma once

#include <string_view>

#include "core/fields.hpp"

// NCCL says which network it chose only in its log.
namespace accelbench::gpu::nccl {

/// Has NCCL log its set-up to this process, which passes on as much as `NCCL_DEBUG` asked for. A
/// log that the user has sent to a file stays there. Call it before NCCL starts.
void start_network_log();

/// What the log has said so far.
Fields network_facts();

/// Nothing unless this rank's traffic went through a network. Then `network` and `nic`; whether it
/// took `sockets`, or else had `gpudirect`; and where either is amiss, the log's `network_cause`.
Fields network_facts_in(std::string_view log);

}  // namespace accelbench::gpu::nccl
