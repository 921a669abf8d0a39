#pragma once

#include <pjrt_c_api.h>

#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>

#include "device/communicator.hpp"

namespace accelbench::pjrt {

/// How a plug-in's clients in several processes learn of each other. What one puts, the ranks pass
/// on, but only while they are in `serve_while`: so nothing polls during a measurement.
class KeyValueStore {
 public:
  explicit KeyValueStore(std::unique_ptr<Exchange> ranks) : ranks_(std::move(ranks)) {}

  const Exchange& ranks() const { return *ranks_; }
  void offer_to(PJRT_Client_Create_Args& args);
  /// Runs `work` on another thread, and returns when it has ended on all those ranks, each of which
  /// must call this.
  void serve_while(const std::vector<int>& members, const std::function<void()>& work);

 private:
  template <typename Args>
  static PJRT_Error* get(Args* args);
  static PJRT_Error* put(PJRT_KeyValuePutCallback_Args* args);
  /// Swaps entries with the members. Returns whether all have ended.
  bool trade(const std::vector<int>& members, bool has_ended);

  std::unique_ptr<Exchange> ranks_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::string, std::string> values_;
  /// What this process has put, each text after its length, and how much of it each rank has had.
  std::string log_;
  std::map<int, size_t> sent_;
};

}  // namespace accelbench::pjrt
