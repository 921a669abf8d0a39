#pragma once

#include <map>
#include <memory>

#include "core/error.hpp"
#include "core/fields.hpp"

namespace accelbench::gpu {

/// Notices a card's errors from its creation on.
class ErrorWatch {
 public:
  virtual ~ErrorWatch() = default;
  /// As `Backend::incidents`.
  virtual Fields incidents(bool of_links_too) = 0;
};

/// A back end's watches, one for each card that it has opened.
class ErrorWatches {
 public:
  /// Only the first call for a card counts. One that `make` cannot watch has no incidents.
  template <typename Make>
  void start(int index, Make make) {
    const auto [watch, is_new] = watches_.try_emplace(index);
    try {
      if (is_new) watch->second = make();
    } catch (const Unsupported&) {
      watch->second = nullptr;
    }
  }

  Fields incidents(int index, bool of_links_too) {
    const std::unique_ptr<ErrorWatch>& watch = watches_[index];
    return watch ? watch->incidents(of_links_too) : Fields{};
  }

 private:
  std::map<int, std::unique_ptr<ErrorWatch>> watches_;
};

}  // namespace accelbench::gpu
