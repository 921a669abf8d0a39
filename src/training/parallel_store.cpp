#include "training/parallel_store.hpp"

#include <algorithm>
#include <stdexcept>

namespace accelbench::training {

using graph::Collective;
using models::ParameterLayout;
using models::Weight;

ParallelStore::ParallelStore(graph::Graph& graph, const State& state, const ParameterLayout& layout,
                             const Settings& settings, Turn turn)
    : graph_(graph), state_(state), layout_(layout), settings_(settings), turn_(turn) {
  // All shards of a weight take one scale, so that they can be quantised before they are sent.
  if (turn.first && settings.precision == DType::fp8 && is_sharded())
    graph_.add(start(graph_, {Collective::Kind::all_reduce, Mesh::kShards, Reduction::max},
                     state_.amaxes, state_.amaxes));
  prefetch_at_ = graph_.nodes.size();
  for (const int unit : layout.vector_units()) vectors_.emplace(unit, weights_of(unit));
}

bool ParallelStore::is_quantised(const Weight& weight) const {
  return settings_.quantises(layout_, weight);
}

models::AmaxHistory ParallelStore::history(const Weight& weight, bool of_gradient) const {
  if (!settings_.fp8.delayed) return {};
  const auto own = [&](const Tensor& all) {
    return all.part(weight.index * state_.amaxes.cols, 1, 1);
  };
  const auto& [expected, latest] = state_.histories[of_gradient ? 1 : 0];
  return {turn_.calibrates ? Tensor{} : own(expected), own(latest)};
}

Tensor ParallelStore::whole_unit(int unit, DType dtype) {
  return graph_.tensor(dtype, settings_.mesh.shards, state_.shard_of(unit).count);
}

Tensor ParallelStore::gather(int unit) {
  const size_t first_node = graph_.nodes.size();
  // A head may be the embedding too, which is read in bf16.
  const bool in_fp8 = std::ranges::all_of(layout_.units()[unit].weights, [&](const Weight& weight) {
    return is_quantised(weight) && layout_.fp8_use(weight).when != models::Fp8Use::When::as_head;
  });
  const Tensor whole = whole_unit(unit, in_fp8 ? DType::fp8 : settings_.dtype());
  Tensor shard = state_.shard_of(unit).in(state_.weights);
  if (in_fp8) {
    shard = whole.rows_from(settings_.mesh.shard(), 1);
    for (const Weight& weight : layout_.units()[unit].weights) {
      const State::Piece own = state_.piece_of(unit, weight.offset, weight.elements());
      if (own.count == 0) continue;
      constexpr int64_t kCols = ParameterLayout::kAlignment;
      cast_fp8(graph_, state_.weights.part(own.first, own.count / kCols, kCols),
               state_.amax_of(weight),
               whole.part(weight.offset + own.skipped, own.count / kCols, kCols), {});
    }
  }
  const graph::Node await =
      start(graph_, {Collective::Kind::all_gather, Mesh::kShards}, whole, shard);
  graph_.move_back(first_node, prefetch_at_);
  graph_.add(await);
  prefetch_at_ = graph_.nodes.size();
  return whole;
}

Tensor ParallelStore::weights_of(int unit) {
  if (!is_sharded()) return state_.shard_of(unit).in(state_.weights);
  if (vectors_.contains(unit)) return vectors_.at(unit);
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
  const Tensor amax = state_.amax_of(weight);
  if (stored.dtype == DType::fp8 && !transposed) return {stored, amax};
  auto& [index, made] = latest_casts_[transposed ? 1 : 0];
  if (made && index == weight.index) return {made, amax};
  index = weight.index;
  made = transposed ? graph_.tensor(DType::fp8, weight.cols, weight.rows)
                    : graph_.tensor(DType::fp8, weight.rows, weight.cols);
  cast_fp8(graph_, stored, amax, transposed ? Tensor{} : made, transposed ? made : Tensor{});
  return {made, amax};
}

Tensor ParallelStore::gradients_of(int unit) {
  if (!is_sharded()) return state_.shard_of(unit).in(state_.gradients);
  Tensor& whole = whole_gradients_[unit];
  if (whole) return whole;
  whole = whole_unit(unit, settings_.gradient_dtype());
  // Padding is reduced with the rest, and counts in the gradient's norm.
  int64_t dense = 0;
  for (const Weight& weight : layout_.units()[unit].weights) {
    if (weight.offset == dense) dense += weight.elements();
  }
  zero(graph_, whole.part(dense, 1, whole.elements() - dense));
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
  const Tensor arriving = turn_.first ? own : graph_.tensor(own.dtype, 1, own.cols);
  scatter_ = {unit, arriving,
              start(graph_, {Collective::Kind::reduce_scatter, Mesh::kShards}, arriving,
                    gradients_of(unit))};
}

void ParallelStore::settle_scatter() {
  if (!scatter_) return;
  graph_.add(scatter_->await);
  if (!turn_.first) {
    const Tensor own = state_.shard_of(scatter_->unit).in(state_.gradients);
    affine(graph_, scatter_->arriving, {.residual = own, .into = own});
  }
  reduce_among_replicas(scatter_->unit);
  scatter_.reset();
}

void ParallelStore::reduce_among_replicas(int unit) {
  if (!turn_.last) return;
  const Tensor own = state_.shard_of(unit).in(state_.gradients);
  // A tensor team's ranks have each seen other tokens or other heads with these weights.
  if (unit == ParameterLayout::kVectors) add_up(graph_, settings_.mesh.team(Mesh::kTensor), own);
  if (settings_.mesh.replicas() == 1) return;
  among_replicas_.push_back(
      start(graph_, {Collective::Kind::all_reduce, Mesh::kReplicas}, own, own));
}

void ParallelStore::close() {
  for (const int unit : layout_.vector_units()) finish(unit);
  settle_scatter();
  for (const graph::Node& await : among_replicas_) graph_.add(await);
  if (finished_units_.size() != layout_.units().size() ||
      begun_weights_.size() != layout_.weights().size())
    throw std::logic_error("the model left a gradient unfinished");
}

}  // namespace accelbench::training
