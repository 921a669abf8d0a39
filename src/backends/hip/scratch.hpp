#pragma once

namespace accelbench::hip {

/// At 1, AMD's runtime keeps a kernel's scratch memory, and does not set it up again for each
/// launch. RCCL refuses to start without that on older firmware. The runtime reads it as it starts.
constexpr const char* kKeepScratch = "HSA_NO_SCRATCH_RECLAIM";

}  // namespace accelbench::hip
