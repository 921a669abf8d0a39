#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "device/backend.hpp"
#include "os/machine.hpp"

namespace accelbench::cpu {

struct CpuBuffer : Buffer, Pages {
  explicit CpuBuffer(int64_t bytes) : Pages(bytes, PageSize::huge) {}
};

inline std::byte* address(View view) {
  return view.buffer == nullptr ? nullptr
                                : static_cast<CpuBuffer*>(view.buffer)->data() + view.offset;
}

/// Copies with every core.
void parallel_copy(std::byte* to, const std::byte* from, int64_t bytes);

std::unique_ptr<Event> make_event();
std::unique_ptr<Tracer> start_tracing();

/// A queue served by a thread of its own. It is asynchronous like a GPU's, so code that forgets to
/// wait fails here too.
class CpuStream : public Stream {
 public:
  struct Task {
    const char* name = nullptr;  // null keeps it off the trace
    const char* category = "kernel";
    std::function<void()> work;
  };

  explicit CpuStream(int device);
  ~CpuStream() override;

  void enqueue(Task task);

  void upload(View to, const std::byte* from, int64_t bytes, CopyEngine engine) override;
  void download(std::byte* to, View from, int64_t bytes, CopyEngine engine) override;
  void copy(View to, View from, int64_t bytes, CopyEngine engine) override;
  void fill(View to, uint8_t value, int64_t bytes) override;
  void pause(double seconds) override;
  void record(Event& event) override;
  void wait_event(Event& event) override;
  void synchronize() override;
  void hold() override;
  void release() override;
  bool hold_expired() const override { return hold_expired_; }
  std::unique_ptr<CapturedGraph> capture(const std::function<void()>& enqueue) override;
  void replay(CapturedGraph& captured) override;

 protected:
  virtual void enqueue_copy(const char* name, std::byte* to, const std::byte* from, int64_t bytes,
                            CopyEngine engine);

 private:
  void serve();
  void execute(const Task& task) const;

  int device_;
  int track_;
  std::vector<Task>* capturing_ = nullptr;
  std::atomic<bool> hold_expired_ = false;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Task> queue_;  // the front is running
  int64_t holds_ = 0;
  int64_t releases_ = 0;
  bool closing_ = false;
  std::exception_ptr error_;
  std::thread thread_;
};

}  // namespace accelbench::cpu
