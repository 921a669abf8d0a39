#pragma once

#include <mutex>

#include "backends/pjrt/client.hpp"
#include "backends/pjrt/shape.hpp"

namespace accelbench::pjrt {

/// One of PJRT's buffers: typed, and never changed once it is made.
class Array : public Handle {
 public:
  /// Takes the handle.
  Array(Target target, Shape shape, PJRT_Buffer* handle)
      : target_(std::move(target)), shape_(std::move(shape)), handle_(handle) {}
  ~Array() override;

  /// `from` must last until the work that is added to `started` has ended.
  static std::shared_ptr<Array> upload(const Target& target, Shape shape, const void* from,
                                       Completions& started);
  /// Blocks until the array is on the device.
  static std::shared_ptr<Array> holding(const Target& target, Shape shape, const void* from);

  /// A linear array is read from the device each time. Another can only be fetched whole, so it is
  /// fetched once, and the call blocks.
  void download(std::byte* to, int64_t offset, int64_t bytes, Completions& started);

  const Shape& shape() const { return shape_; }
  PJRT_Buffer* handle() const { return handle_; }

 private:
  std::shared_ptr<Completion> copy_raw(std::byte* to, int64_t offset, int64_t bytes,
                                       std::function<void()> finish = {});
  void fetch_whole();

  Target target_;
  Shape shape_;
  PJRT_Buffer* handle_;
  std::mutex fetching_;
  std::vector<std::byte> fetched_;
};

using Arrays = std::vector<std::shared_ptr<Array>>;

}  // namespace accelbench::pjrt
