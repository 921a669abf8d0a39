#pragma once

#include "training/links.hpp"
#include "training/settings.hpp"

namespace accelbench::training {

/// The bytes of collectives' whole buffers, and what one rank sends for them in a ring.
struct Traffic {
  double all_gather = 0;
  double reduce_scatter = 0;
  double all_reduce = 0;
  double sent = 0;

  void add(const Traffic& other, double times);
};

/// A part of a step: a schedule, with collectives among its steps.
class Stage {
 public:
  /// A collective that has begun. Its tensors stay where they are until it is awaited.
  struct Pending {
    int ticket = 0;
    std::vector<Tensor> tensors;
  };
  enum class Among { shards, replicas };

  /// Without links it can be planned but not run.
  Stage(Links* links, const Mesh& mesh) : links_(links), mesh_(mesh) {}

  Pending all_gather(const Tensor& whole, const Tensor& own);
  Pending reduce_scatter(const Tensor& own, const Tensor& whole);
  Pending all_reduce(const Tensor& tensor, Among among, Reduction reduction = Reduction::sum);
  void await(const Pending& pending);

  models::Schedule schedule;
  Traffic traffic;
  /// How many times in a row a step runs it.
  int64_t repeats = 1;

 private:
  using Collective = std::function<void(Communicator&, Stream&, const Arguments&)>;
  Pending start(Among among, double bytes_round_ring, std::vector<Tensor> tensors,
                const Collective& collective);

  Links* links_;
  Mesh mesh_;
  int tickets_ = 0;
};

}  // namespace accelbench::training
