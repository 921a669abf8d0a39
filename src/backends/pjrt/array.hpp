#pragma once

#include <mutex>

#include "backends/pjrt/client.hpp"
#include "backends/pjrt/stablehlo.hpp"

namespace accelbench::pjrt {

/// One of PJRT's buffers: typed, and never changed once it is made.
class Array : public Handle, public std::enable_shared_from_this<Array> {
 public:
  /// Takes the handle.
  Array(Target target, Shape shape, PJRT_Buffer* handle)
      : target_(std::move(target)), shape_(std::move(shape)), handle_(handle) {}
  ~Array() override;

  /// `from` must last until the work that is added to `started` has ended.
  static std::shared_ptr<Array> upload(const Target& target, Shape shape, const void* from,
                                       Completions& started);
  /// For a few bytes, which are taken at once. Whatever uses the array waits for them.
  static std::shared_ptr<Array> holding(const Target& target, Shape shape, const void* from);

  /// A part of an array that is not linear takes more steps, and the call then blocks.
  void download(std::byte* to, int64_t offset, int64_t bytes, Completions& started);
  /// So many of its elements from `first` on, as a flat array of their bits.
  std::shared_ptr<Array> excerpt(int64_t first, int64_t count, Completions& started);

  const Shape& shape() const { return shape_; }
  PJRT_Buffer* handle() const { return handle_; }
  /// Whether it came from the host as plain data, so that no program has chosen its shape.
  bool is_upload() const { return is_upload_; }

 private:
  std::shared_ptr<Completion> readiness() const;
  void download_words(std::byte* to, int64_t offset, int64_t bytes, Completions& started);
  std::shared_ptr<Completion> copy_raw(std::byte* to, int64_t offset, int64_t bytes,
                                       std::function<void()> finish = {});
  std::shared_ptr<Completion> copy_whole(std::byte* to) const;

  Target target_;
  Shape shape_;
  PJRT_Buffer* handle_;
  bool is_upload_ = false;
  std::mutex fetching_;
  std::vector<std::byte> fetched_;
};

using Arrays = std::vector<std::shared_ptr<Array>>;

}  // namespace accelbench::pjrt
