#pragma once

#include <cstdint>
#include <functional>

namespace accelbench {

/// Calls `work(index)` for each index, on several threads if together they touch enough bytes.
void parallel_for(int64_t count, int64_t bytes_each,
                  const std::function<void(int64_t index)>& work);

}  // namespace accelbench
