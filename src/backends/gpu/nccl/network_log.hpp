#pragma once

#include <string_view>

#include "core/fields.hpp"

// NCCL says which network it chose only in its log.
namespace accelbench::gpu::nccl {

/// Has NCCL log its set-up to memory, unless the user has asked for its log. Call it before NCCL
/// starts.
void start_network_log();

/// What the log has said so far; nothing if it is the user's.
Fields network_facts();

/// `network` and `nic`, if this rank's traffic went through any.
Fields network_facts_in(std::string_view log);

}  // namespace accelbench::gpu::nccl
