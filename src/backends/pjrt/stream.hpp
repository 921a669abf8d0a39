#pragma once

#include <deque>
#include <optional>

#include "backends/pjrt/client.hpp"

namespace accelbench::pjrt {

std::unique_ptr<Event> make_event();

/// PJRT has no streams: its calls return at once, and it orders those that share an array. So a
/// stream is the work in flight, an event is the host's time when all of that has ended, and a hold
/// or a captured graph is a list of calls yet to be made.
class PjrtStream final : public Stream {
 public:
  /// Adds the work that it starts to the list.
  using Call = std::function<void(Completions& started)>;

  explicit PjrtStream(const Api& api) : api_(api) {}

  void submit(Call call) { enqueue(step_for(std::move(call), {})); }

  void upload(View to, const std::byte* from, int64_t bytes, CopyEngine engine) override;
  void download(std::byte* to, View from, int64_t bytes, CopyEngine engine) override;
  /// It moves no data: both ranges then show the same arrays.
  void copy(View to, View from, int64_t bytes, CopyEngine engine) override;
  void fill(View to, uint8_t value, int64_t bytes) override;
  void pause(double seconds) override;
  void record(Event& event) override;
  void wait_event(Event& event) override;
  void synchronize() override;

  void hold() override { held_.emplace(); }
  void release() override;
  bool hold_expired() const override { return hold_expired_; }

  std::unique_ptr<CapturedGraph> capture(const std::function<void()>& enqueue) override;
  void replay(CapturedGraph& captured) override;

 private:
  using Step = std::function<void(PjrtStream&)>;
  struct Recording;

  /// PJRT does not order the uses of host memory.
  struct HostUse {
    const std::byte* first = nullptr;
    const std::byte* end = nullptr;
    bool writes = false;

    bool conflicts_with(const HostUse& other) const {
      return (writes || other.writes) && first < other.end && other.first < end;
    }
  };
  struct Flight {
    Completions work;
    HostUse host;
  };

  static Step step_for(Call call, HostUse host);
  void enqueue(Step step);
  void start(const Call& call, HostUse host);
  void finish_oldest();
  void finish_all();

  Api api_;
  std::deque<Flight> in_flight_;
  std::optional<std::vector<Step>> held_;
  std::optional<std::vector<Step>> captured_;
  bool hold_expired_ = false;
};

}  // namespace accelbench::pjrt
