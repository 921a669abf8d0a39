#pragma once

#include <array>
#include <deque>
#include <map>
#include <optional>
#include <set>

#include "training/state.hpp"

namespace accelbench::training {

/// Gives one pass its weights and takes its gradients, for any mesh. A sharded unit is gathered
/// while the one before it computes, and scattered while the next does. Replicas add up each unit's
/// gradient as soon as the step's last pass has finished it.
class ParallelStore final : public models::WeightStore {
 public:
  /// Where the pass lies among those that a step accumulates.
  struct Turn {
    bool first = true;
    bool last = true;
    /// It comes before the first step, to find delayed scaling's first amaxes.
    bool calibrates = false;
  };

  ParallelStore(graph::Graph& graph, const State& state, const models::ParameterLayout& layout,
                const Settings& settings, Turn turn);

  Tensor value(const models::Weight& weight) override;
  bool is_quantised(const models::Weight& weight) const override;
  models::Quantised quantised(const models::Weight& weight, bool transposed) override;
  models::AmaxHistory history(const models::Weight& weight, bool of_gradient) const override;
  Gradient gradient(const models::Weight& weight) override;
  void finish(int unit) override;
  /// After the pass: every gradient has arrived when its stage ends.
  void close();

 private:
  struct Scatter {
    int unit;
    Tensor arriving;
    graph::Node await;
  };

  bool is_sharded() const { return settings_.mesh.shards > 1; }
  Tensor whole_unit(int unit, DType dtype);
  Tensor gather(int unit);
  Tensor weights_of(int unit);
  Tensor gradients_of(int unit);
  void settle_scatter();
  void reduce_among_replicas(int unit);

  graph::Graph& graph_;
  const State& state_;
  const models::ParameterLayout& layout_;
  const Settings& settings_;
  Turn turn_;

  /// By unit. They stay for the whole pass.
  std::map<int, Tensor> vectors_;
  /// The latest units to be gathered, and the node at which the next gather may start.
  std::deque<std::pair<int, Tensor>> held_;
  size_t prefetch_at_ = 0;

  /// The latest matrix to be cast, plain and transposed. A head's serve all its chunks of tokens.
  std::array<std::pair<int, Tensor>, 2> latest_casts_;

  std::set<int> begun_weights_;
  std::set<int> finished_units_;
  std::map<int, Tensor> whole_gradients_;
  std::optional<Scatter> scatter_;
  std::vector<graph::Node> among_replicas_;
};

}  // namespace accelbench::training
