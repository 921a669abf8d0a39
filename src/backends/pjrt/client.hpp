#pragma once

#include <pjrt_c_api.h>

#include <exception>
#include <functional>
#include <future>
#include <memory>
#include <string>
#include <vector>

#include "device/device.hpp"

/// Calls a function of the C API with these fields set, and returns its arguments, which hold the
/// results. Throws as `Api::exception_for` says.
#define ACCELBENCH_PJRT(api, function, ...)  \
  (api).call(#function, &PJRT_Api::function, \
             function##_Args{.struct_size = function##_Args_STRUCT_SIZE, __VA_ARGS__})

/// The same for destructors: a failure is dropped.
#define ACCELBENCH_PJRT_RELEASE(api, function, ...) \
  (api).release(&PJRT_Api::function,                \
                function##_Args{.struct_size = function##_Args_STRUCT_SIZE, __VA_ARGS__})

namespace accelbench::pjrt {

/// A plug-in's table of functions, which lasts as long as the process.
class Api {
 public:
  /// Loads the file, checks its version and initialises it. Throws Unsupported.
  explicit Api(const std::string& file);

  /// "0.115".
  std::string version() const;
  std::string path() const;

  template <typename Args>
  using Function = PJRT_Error* (*PJRT_Api::*)(Args*);

  template <typename Args>
  Args call(const char* name, Function<Args> function, Args args) const {
    if (table_->*function == nullptr) refuse_absent(name);
    if (PJRT_Error* error = (table_->*function)(&args))
      std::rethrow_exception(exception_for(name, error));
    return args;
  }

  template <typename Args>
  void release(Function<Args> function, Args args) const {
    if (table_->*function != nullptr) discard((table_->*function)(&args));
  }

  /// The same, except that a failure is a CommunicationError.
  Api for_collectives() const {
    Api other = *this;
    other.communicates_ = true;
    return other;
  }

  /// Takes the error. It becomes DoesNotFit, Unsupported or DeviceError, in one line.
  std::exception_ptr exception_for(const char* what, PJRT_Error* error) const;

 private:
  [[noreturn]] static void refuse_absent(const char* name);
  void discard(PJRT_Error* error) const;

  const PJRT_Api* table_;
  bool communicates_ = false;
};

/// The end of a transfer or an execution. It waits for that before it is destroyed.
class Completion : public Handle {
 public:
  /// Takes the event. On success `finish` runs on one of the plug-in's threads, as part of the
  /// work.
  Completion(const Api& api, const char* what, PJRT_Event* event,
             std::function<void()> finish = {});
  /// Work that could not be started.
  Completion(const Api& api, const std::exception_ptr& failure);
  ~Completion() override;

  /// When the work ended, in `host_seconds()`. Throws if it failed.
  double wait() const { return ended_at_.get(); }

 private:
  Api api_;
  PJRT_Event* event_ = nullptr;
  std::shared_future<double> ended_at_;
};

using Completions = std::vector<std::shared_ptr<Completion>>;

void wait_for(const Completions& work);

class Client;
class KeyValueStore;
class Programs;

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
  /// Collective. Only that GPU is its own, and it reaches those of the other ranks.
  Client(const Api& api, Exchange& ranks, int index);
  ~Client() override;

  const Api& api() const { return api_; }
  PJRT_Client* handle() const { return handle_; }
  /// Such as "tpu" or "cuda".
  const std::string& platform() const { return platform_; }
  bool is_tpu() const { return platform_ == "tpu"; }
  bool is_gpu() const { return platform_ == "cuda" || platform_ == "rocm"; }
  /// Whether it knows of devices that are not its own.
  bool reaches_other_processes() const;
  /// Null unless it was made with other ranks.
  KeyValueStore* store() const { return store_.get(); }
  Programs& programs() const { return *programs_; }
  std::vector<LibraryInfo> libraries() const;
  std::vector<Target> targets() const;

  /// `memory` starts on a page. Throws Unsupported.
  std::unique_ptr<Pin> pin(std::byte* memory, int64_t bytes) const;

 private:
  void create(std::vector<PJRT_NamedValue> options);

  Api api_;
  std::unique_ptr<KeyValueStore> store_;
  std::unique_ptr<Programs> programs_;
  PJRT_Client* handle_ = nullptr;
  std::string platform_;
};

}  // namespace accelbench::pjrt
