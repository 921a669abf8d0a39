#pragma once

#include "ranks/group.hpp"

namespace accelbench::ranks {

/// A group for each place, whose ranks are threads of this process. A rank that waits for one whose
/// group has been destroyed throws CommunicationError.
std::vector<std::unique_ptr<Group>> thread_ranks(const std::vector<Place>& places);

}  // namespace accelbench::ranks
