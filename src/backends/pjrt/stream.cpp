#include "backends/pjrt/stream.hpp"

#include <algorithm>
#include <utility>

#include "backends/pjrt/buffer.hpp"
#include "core/error.hpp"
#include "os/clock.hpp"

namespace accelbench::pjrt {
namespace {

// Enough to keep a device busy. Each call in flight may hold a result of its own.
constexpr size_t kMostInFlight = 16;

struct PjrtEvent final : Event {
  void wait() override { wait_for(awaited); }
  double seconds_since(const Event& earlier) const override {
    return passed_at() - static_cast<const PjrtEvent&>(earlier).passed_at();
  }
  double passed_at() const {
    double latest = recorded_at;
    for (const auto& work : awaited) latest = std::max(latest, work->wait());
    return latest;
  }

  double recorded_at = 0;
  Completions awaited;
};

void require_dma(CopyEngine engine) {
  if (engine != CopyEngine::dma) throw Unsupported("PJRT cannot copy host memory with a kernel");
}

}  // namespace

struct PjrtStream::Recording final : CapturedGraph {
  std::vector<Step> steps;
};

std::unique_ptr<Event> make_event() { return std::make_unique<PjrtEvent>(); }

PjrtStream::Step PjrtStream::step_for(Call call, HostUse host) {
  return [call = std::move(call), host](PjrtStream& stream) { stream.start(call, host); };
}

void PjrtStream::enqueue(Step step) {
  if (captured_) return captured_->push_back(std::move(step));
  if (held_) return held_->push_back(std::move(step));
  step(*this);
}

void PjrtStream::start(const Call& call, HostUse host) {
  const auto conflicts = [&](const Flight& flight) { return flight.host.conflicts_with(host); };
  while (in_flight_.size() >= kMostInFlight || std::ranges::any_of(in_flight_, conflicts))
    finish_oldest();
  Flight flight{.host = host};
  call(flight.work);
  if (!flight.work.empty()) in_flight_.push_back(std::move(flight));
}

void PjrtStream::finish_oldest() {
  const Completions work = std::move(in_flight_.front().work);
  in_flight_.pop_front();
  wait_for(work);
}

void PjrtStream::finish_all() {
  while (!in_flight_.empty()) finish_oldest();
}

void PjrtStream::upload(View to, const std::byte* from, int64_t bytes, CopyEngine engine) {
  require_dma(engine);
  enqueue(step_for(
      [=](Completions& started) { PjrtBuffer::of(to).upload(to.offset, from, bytes, started); },
      {from, from + bytes, false}));
}

void PjrtStream::download(std::byte* to, View from, int64_t bytes, CopyEngine engine) {
  require_dma(engine);
  enqueue(step_for(
      [=](Completions& started) { PjrtBuffer::of(from).download(to, from.offset, bytes, started); },
      {to, to + bytes, true}));
}

void PjrtStream::copy(View to, View from, int64_t bytes, CopyEngine /*engine*/) {
  enqueue([=](PjrtStream& /*stream*/) {
    for (PjrtBuffer::Piece piece : PjrtBuffer::of(from).pieces_in(from.offset, bytes)) {
      piece.first += to.offset - from.offset;
      PjrtBuffer::of(to).put(piece);
    }
  });
}

void PjrtStream::fill(View to, uint8_t value, int64_t bytes) {
  enqueue([=](PjrtStream& /*stream*/) { PjrtBuffer::of(to).fill(to.offset, value, bytes); });
}

void PjrtStream::pause(double seconds) {
  enqueue([=](PjrtStream& stream) {
    stream.finish_all();
    wait_seconds(seconds);
  });
}

void PjrtStream::record(Event& event) {
  enqueue([&point = static_cast<PjrtEvent&>(event)](PjrtStream& stream) {
    point.awaited.clear();
    for (const Flight& flight : stream.in_flight_)
      point.awaited.insert(point.awaited.end(), flight.work.begin(), flight.work.end());
    point.recorded_at = host_seconds();
  });
}

void PjrtStream::wait_event(Event& event) {
  enqueue([&event](PjrtStream& /*stream*/) { event.wait(); });
}

void PjrtStream::synchronize() {
  // One thread uses a stream, so nothing could release it during this wait.
  hold_expired_ = hold_expired_ || held_.has_value();
  release();
  finish_all();
}

void PjrtStream::release() {
  if (!held_) return;
  const std::vector<Step> steps = std::move(*held_);
  held_.reset();
  // Destructors call this, so the first failure is kept for whoever waits next.
  std::shared_ptr<Completion> failure;
  for (const Step& step : steps) {
    try {
      step(*this);
    } catch (const std::exception&) {
      if (!failure) failure = std::make_shared<Completion>(api_, std::current_exception());
      in_flight_.push_front({.work = {failure}});
    }
  }
}

std::unique_ptr<CapturedGraph> PjrtStream::capture(const std::function<void()>& enqueue) {
  auto recording = std::make_unique<Recording>();
  captured_.emplace();
  try {
    enqueue();
  } catch (...) {
    captured_.reset();
    throw;
  }
  recording->steps = *std::exchange(captured_, std::nullopt);
  return recording;
}

void PjrtStream::replay(CapturedGraph& captured) {
  for (const Step& step : static_cast<Recording&>(captured).steps) enqueue(step);
}

}  // namespace accelbench::pjrt
