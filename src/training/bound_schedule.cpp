#include "training/bound_schedule.hpp"

namespace accelbench::training {

BoundSchedule::BoundSchedule(const models::Schedule& schedule, models::KernelSet& kernels,
                             View buffer) {
  for (const models::Schedule::Step& step : schedule.steps()) {
    Call call{.op = std::get_if<ops::Op>(&step.work),
              .action = std::get_if<models::Schedule::Action>(&step.work),
              .places = schedule.places_of(step, buffer)};
    if (call.op != nullptr) call.kernel = &kernels.kernel_for(*call.op, call.places);
    calls_.push_back(std::move(call));
  }
}

void BoundSchedule::Call::launch(Stream& stream) const {
  if (kernel != nullptr) return kernel->launch(stream, places);
  (*action)(stream, places);
}

void BoundSchedule::enqueue(Stream& stream) const {
  if (recording_) return stream.replay(*recording_);
  for (const Call& call : calls_) call.launch(stream);
}

void BoundSchedule::enqueue(Stream& stream, const Watcher& watcher) const {
  for (const Call& call : calls_) {
    if (call.op == nullptr) {
      call.launch(stream);
    } else {
      watcher(*call.op, call.places, [&] { call.launch(stream); });
    }
  }
}

void BoundSchedule::tune(Stream& stream, std::set<const Kernel*>& tuned) const {
  for (const Call& call : calls_) {
    if (call.kernel != nullptr && tuned.insert(call.kernel).second) {
      stream.synchronize();
      call.kernel->tune(stream, {&call.places, 1});
    }
    call.launch(stream);
  }
}

void BoundSchedule::record(Stream& stream) {
  if (!recording_) recording_ = stream.capture([&] { enqueue(stream); });
}

std::vector<ops::Op> BoundSchedule::irreproducible_ops() const {
  std::vector<ops::Op> found;
  for (const Call& call : calls_) {
    if (call.op != nullptr && !call.kernel->is_reproducible()) found.push_back(*call.op);
  }
  return found;
}

void run_once(Device& device, Stream& stream, const ops::Op& op, const Arguments& arguments) {
  const std::unique_ptr<Kernel> kernel = device.prepare(op);
  kernel->launch(stream, arguments);
  stream.synchronize();
}

}  // namespace accelbench::training
