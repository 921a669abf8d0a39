#pragma once

#include <mutex>

#include "backends/pjrt/array.hpp"

namespace accelbench::pjrt {

/// A module that has been compiled for a device, or with a replica on each of several.
class Program : public Handle {
 public:
  /// `devices` are their ids.
  Program(const Target& target, const Module& module, const std::vector<int>& devices);
  ~Program() override;

  /// Starts it on the target, adds that work to `started`, and returns the arrays that it will
  /// fill. It takes the memory only of arguments that nothing else holds. Replicas that run
  /// together have the same `launch`.
  Arrays run(const Target& target, const Arrays& arguments, Completions& started,
             int launch = 0) const;

 private:
  Api api_;
  std::vector<Shape> results_;
  std::map<size_t, size_t> donations_;
  bool has_replicas_;
  PJRT_LoadedExecutable* handle_ = nullptr;
};

/// A client's programs, each of which is compiled once. Threads may share it.
class Programs {
 public:
  /// For those devices, or else for the target alone. It lasts as long as the client.
  static const Program& of(const Target& target, const Module& module,
                           std::vector<int> devices = {});

 private:
  struct Entry {
    std::mutex compiling;
    std::unique_ptr<Program> program;
  };

  std::mutex mutex_;
  std::map<std::pair<std::vector<int>, std::string>, Entry> entries_;
};

}  // namespace accelbench::pjrt
