#pragma once

#include "backends/pjrt/api.hpp"
#include "device/device.hpp"

namespace accelbench::pjrt {

class Client;

/// One device of a client.
struct Target {
  std::shared_ptr<const Client> client;
  PJRT_Device* device = nullptr;
  /// Its number among the devices of all hosts.
  int id = 0;

  const Api& api() const;
  /// Unlimited if the plug-in does not say.
  int64_t free_memory() const;
  DeviceInfo describe(int index) const;
};

/// A plug-in's session with this host's devices.
class Client : public Handle, public std::enable_shared_from_this<Client> {
 public:
  explicit Client(const Api& api);
  ~Client() override;

  const Api& api() const { return api_; }
  PJRT_Client* handle() const { return handle_; }
  /// Such as "tpu" or "cuda".
  std::string platform() const;
  bool is_tpu() const { return platform() == "tpu"; }
  std::vector<LibraryInfo> libraries() const;
  std::vector<Target> targets() const;

  /// `memory` starts on a page.
  std::unique_ptr<Pin> pin(std::byte* memory, int64_t bytes) const;

 private:
  Api api_;
  PJRT_Client* handle_ = nullptr;
};

}  // namespace accelbench::pjrt
