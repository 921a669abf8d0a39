#include "benchmarks/train/session.hpp"

#include <fmt/core.h>

#include <cmath>
#include <cstring>

#include "harness/readback.hpp"
#include "ranks/group.hpp"

namespace accelbench::train {

Session::Session(Device& device, ranks::Group& group, training::Communicators communicators,
                 training::Task task)
    : device_(device), group_(group), task_(std::move(task)) {
  task_.settings.mesh.rank = group.rank();
  group.agree(
      [&] { trainer_ = std::make_unique<training::Trainer>(device, communicators, task_); });
}

void Session::note(const training::StepResult& own) {
  const std::vector<training::StepResult> all = group_.values_of_all(own);
  const size_t step = answer_.losses.size() + 1;
  // A bad loss comes first: the gradient that it spoils is every rank's.
  for (const auto& [name, value] :
       {std::pair("loss", &training::StepResult::loss),
        std::pair("gradient's norm", &training::StepResult::gradient_norm)}) {
    for (int rank = 0; rank < group_.size(); ++rank) {
      if (const double found = all[rank].*value; !std::isfinite(found))
        throw Diverged(fmt::format("the {} is {} at step {} on {}", name,
                                   std::isnan(found) ? "NaN" : "infinite", step,
                                   group_.name_of(rank)));
    }
  }
  double sum = 0;
  for (const training::StepResult& each : all) sum += each.loss;
  answer_.losses.push_back(sum / group_.size());
  answer_.gradient_norms.push_back(own.gradient_norm);
}

void Session::note_gradients() {
  answer_.gradients = measure_gradients(device_, group_, *trainer_, task_);
}

void Session::corrupt_gradient() const {
  constexpr int kBitBelowSign = 6;
  const training::State& state = trainer_->state();
  const models::NamedTensor& largest = *std::ranges::max_element(
      task_.model->catalogue().tensors(), {},
      [&](const models::NamedTensor& each) { return state.piece_of(each).count; });
  flip_bit(trainer_->stream(),
           state.piece_of(largest).in(state.gradients).place.at(size_of(state.gradients.dtype) - 1),
           kBitBelowSign);
}

void Session::corrupt_weight() const {
  // Another element on each rank, so that replicas differ even if all are struck.
  const training::Tensor& weights = trainer_->state().weights;
  flip_bit(trainer_->stream(), weights.part(group_.rank() % weights.elements(), 1, 1).place, 0);
}

void Session::check_replicas(Check& check) const {
  const training::Mesh& mesh = task_.settings.mesh;
  if (mesh.replicas() == 1) return;
  const training::State& state = trainer_->state();
  uint64_t digest = 0;
  group_.agree([&] {
    Readback readback(device_, trainer_->stream(), state.weights.bytes());
    for (const training::Tensor& tensor : {state.weights, state.remainders}) {
      if (!tensor) continue;
      readback.visit(tensor.place, tensor.bytes(),
                     [&](int64_t offset, const std::byte* data, int64_t bytes) {
                       for (int64_t at = 0; at < bytes; at += sizeof(uint64_t)) {
                         Synthetic mixer;
                         std::memcpy(&mixer.key, data + at, sizeof mixer.key);
                         digest += mixer.word(offset + at);
                       }
                     });
    }
  });
  const std::vector<uint64_t> digests = group_.values_of_all(digest);
  check.compared += state.weights.elements();
  for (auto rank = static_cast<int>(mesh.shards); rank < mesh.ranks; ++rank) {
    const auto first = static_cast<int>(rank % mesh.shards);
    if (digests[rank] == digests[first]) continue;
    check.fail(fmt::format("after step {}, {} holds other weights than its replica, {}",
                           answer_.losses.size(), group_.name_of(rank), group_.name_of(first)));
  }
}

}  // namespace accelbench::train
