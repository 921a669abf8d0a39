#include "training/parallel_store.hpp"

#include <stdexcept>

namespace accelbench::training {

using models::Catalogue;
using models::Weight;
using Purpose = models::Schedule::Purpose;

ParallelStore::ParallelStore(Stage& stage, const State& state, const Catalogue& catalogue,
                             const Settings& settings, Turn turn)
    : stage_(stage),
      schedule_(stage.schedule),
      state_(state),
      catalogue_(catalogue),
      settings_(settings),
      turn_(turn) {
  if (turn.first && settings.precision == DType::fp8) find_maxima();
  prefetch_at_ = schedule_.size();
  vectors_ = weights_of(Catalogue::kVectors);
}

bool ParallelStore::is_quantised(int unit) const {
  return settings_.precision == DType::fp8 && catalogue_.units()[unit].quantisable;
}

Tensor ParallelStore::whole_unit(int unit, DType dtype) {
  return schedule_.tensor(dtype, settings_.mesh.shards, state_.shard_of(unit).count,
                          Purpose::communication);
}

/// All shards of a weight take one scale, so that they can be quantised before they are sent.
void ParallelStore::find_maxima() {
  if (is_sharded()) schedule_.zero(state_.maxima);
  for (const Catalogue::Unit& unit : catalogue_.units()) {
    for (const Weight& weight : unit.weights) {
      const State::Piece own = state_.piece_of(weight.unit, weight.offset, weight.elements());
      if (!unit.quantisable || own.count == 0) continue;
      schedule_.add(ops::Reduce{settings_.dtype(), own.count, ops::Reduce::Kind::largest},
                    {own.in(state_.weights), {}, state_.largest_of(weight)});
    }
  }
  if (is_sharded())
    stage_.await(stage_.all_reduce(state_.maxima, Stage::Among::shards, Reduction::max));
}

Tensor ParallelStore::gather(int unit) {
  const size_t first_step = schedule_.size();
  const Tensor whole = whole_unit(unit, is_quantised(unit) ? DType::fp8 : settings_.dtype());
  Tensor shard = state_.shard_of(unit).in(state_.weights);
  if (is_quantised(unit)) {
    shard = whole.rows_from(settings_.mesh.shard(), 1);
    for (const Weight& weight : catalogue_.units()[unit].weights) {
      const State::Piece own = state_.piece_of(unit, weight.offset, weight.elements());
      if (own.count == 0) continue;
      constexpr int64_t kCols = Catalogue::kAlignment;
      schedule_.add(ops::CastFp8{DType::bf16, DType::fp8, own.count / kCols, kCols},
                    {own.in(state_.weights), state_.largest_of(weight),
                     whole.part(weight.offset + own.skipped, 1, own.count)});
    }
  }
  const Stage::Pending pending = stage_.all_gather(whole, shard);
  schedule_.move_back(first_step, prefetch_at_);
  stage_.await(pending);
  prefetch_at_ = schedule_.size();
  return whole;
}

Tensor ParallelStore::weights_of(int unit) {
  if (!is_sharded()) return state_.shard_of(unit).in(state_.weights);
  if (unit == Catalogue::kVectors && vectors_) return vectors_;
  for (const auto& [held, whole] : held_) {
    if (held == unit) return whole;
  }
  // Two, so that the last block stays across the head, where the pass turns round.
  if (held_.size() == 2) held_.pop_front();
  return held_.emplace_back(unit, gather(unit)).second;
}

Tensor ParallelStore::value(const Weight& weight) {
  return weights_of(weight.unit).part(weight.offset, weight.rows, weight.cols);
}

models::Quantised ParallelStore::quantised(const Weight& weight, bool transposed) {
  const Tensor stored = value(weight);
  const Tensor largest = state_.largest_of(weight);
  if (stored.dtype == DType::fp8 && !transposed) return {stored, largest};
  const Tensor made = transposed ? schedule_.tensor(DType::fp8, weight.cols, weight.rows)
                                 : schedule_.tensor(DType::fp8, weight.rows, weight.cols);
  schedule_.add(
      ops::CastFp8{stored.dtype, DType::fp8, weight.rows, weight.cols, !transposed, transposed},
      {stored, largest, transposed ? Tensor{} : made, transposed ? made : Tensor{}});
  return {made, largest};
}

Tensor ParallelStore::gradients_of(int unit) {
  if (!is_sharded()) return state_.shard_of(unit).in(state_.gradients);
  Tensor& whole = whole_gradients_[unit];
  if (whole) return whole;
  whole = whole_unit(unit, settings_.gradient_dtype());
  // Padding is reduced with the rest, and counts in the gradient's norm.
  int64_t dense = 0;
  for (const Weight& weight : catalogue_.units()[unit].weights) {
    if (weight.offset == dense) dense += weight.elements();
  }
  schedule_.zero(whole.part(dense, 1, whole.elements() - dense));
  return whole;
}

models::WeightStore::Gradient ParallelStore::gradient(const Weight& weight) {
  if (finished_units_.contains(weight.unit))
    throw std::logic_error("a gradient came after its unit was finished");
  const bool in_this_pass = !begun_weights_.insert(weight.index).second;
  return {gradients_of(weight.unit).part(weight.offset, weight.rows, weight.cols),
          in_this_pass || (!turn_.first && !is_sharded())};
}

void ParallelStore::finish(int unit) {
  finished_units_.insert(unit);
  if (!is_sharded()) return reduce_among_replicas(unit);
  // With one on its way at a time, two units' whole gradients exist at most.
  settle_scatter();
  const Tensor own = state_.shard_of(unit).in(state_.gradients);
  const Tensor arriving =
      turn_.first ? own : schedule_.tensor(own.dtype, 1, own.cols, Purpose::communication);
  scatter_ = {unit, arriving, stage_.reduce_scatter(arriving, gradients_of(unit))};
}

void ParallelStore::settle_scatter() {
  if (!scatter_) return;
  stage_.await(scatter_->pending);
  if (!turn_.first) {
    const Tensor own = state_.shard_of(scatter_->unit).in(state_.gradients);
    schedule_.add(ops::Affine{.dtype = own.dtype, .rows = 1, .cols = own.cols, .residual_rows = 1},
                  {scatter_->arriving, {}, {}, {}, own, own});
  }
  reduce_among_replicas(scatter_->unit);
  scatter_.reset();
}

void ParallelStore::reduce_among_replicas(int unit) {
  if (turn_.last && settings_.mesh.replicas() > 1)
    among_replicas_.push_back(
        stage_.all_reduce(state_.shard_of(unit).in(state_.gradients), Stage::Among::replicas));
}

void ParallelStore::close() {
  finish(Catalogue::kVectors);
  settle_scatter();
  for (const Stage::Pending& pending : among_replicas_) stage_.await(pending);
  if (finished_units_.size() != catalogue_.units().size() ||
      std::ssize(begun_weights_) != catalogue_.weight_count())
    throw std::logic_error("the model left a gradient unfinished");
}

}  // namespace accelbench::training
