#pragma once

#include "device/communicator.hpp"

namespace accelbench::cpu {

/// Runs the group's host collectives on the stream's thread. MPI cannot be interrupted, so its only
/// deadline is the supervisor's.
std::unique_ptr<Communicator> make_communicator(Exchange& ranks);

}  // namespace accelbench::cpu
