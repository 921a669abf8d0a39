#include "core/parallel.hpp"

#include <sched.h>

#include <algorithm>

#include "core/thread_team.hpp"
#include "core/units.hpp"

namespace accelbench {

void parallel_for(int64_t count, int64_t bytes_each,
                  const std::function<void(int64_t index)>& work) {
  constexpr int64_t kFewestBytesForAThread = kMiB;
  constexpr int64_t kMostThreads = 16;
  cpu_set_t allowed;
  const int64_t cpus =
      sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : kMostThreads;
  const int64_t threads = std::clamp<int64_t>(count * bytes_each / kFewestBytesForAThread, 1,
                                              std::min(cpus, kMostThreads));
  const auto share = [&](int member) {
    for (int64_t index = count * member / threads; index < count * (member + 1) / threads; ++index)
      work(index);
  };
  if (threads == 1) return share(0);
  ThreadTeam(static_cast<int>(threads)).run(share);
}

}  // namespace accelbench
