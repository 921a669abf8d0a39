#pragma once

#include <map>
#include <optional>
#include <set>

#include "training/stage.hpp"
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
  };

  ParallelStore(Stage& stage, const State& state, const models::Catalogue& catalogue,
                const Settings& settings, Turn turn);

  Tensor value(const models::Weight& weight) override;
  models::Quantised quantised(const models::Weight& weight, bool transposed) override;
  Gradient gradient(const models::Weight& weight) override;
  void finish(int unit) override;
  /// After the pass: every gradient has arrived when the stage ends.
  void close();

 private:
  struct Scatter {
    int unit;
    Tensor arriving;
    Stage::Pending pending;
  };

  bool is_sharded() const { return settings_.mesh.shards > 1; }
  bool is_quantised(int unit) const;
  Tensor whole_unit(int unit, DType dtype);
  void find_maxima();
  Tensor gather(int unit);
  Tensor weights_of(int unit);
  Tensor gradients_of(int unit);
  void settle_scatter();
  void reduce_among_replicas(int unit);

  Stage& stage_;
  models::Schedule& schedule_;
  const State& state_;
  const models::Catalogue& catalogue_;
  const Settings& settings_;
  Turn turn_;

  Tensor vectors_;
  /// The latest units to be gathered, and the step at which the next gather may start.
  std::deque<std::pair<int, Tensor>> held_;
  size_t prefetch_at_ = 0;

  std::set<int> begun_weights_;
  std::set<int> finished_units_;
  std::map<int, Tensor> whole_gradients_;
  std::optional<Scatter> scatter_;
  std::vector<Stage::Pending> among_replicas_;
};

}  // namespace accelbench::training
