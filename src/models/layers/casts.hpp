#pragma once

#include <map>
#include <tuple>

#include "graph/builders.hpp"

namespace accelbench::models {

/// What delayed scaling keeps of a tensor from step to step. Both are empty under current scaling.
struct AmaxHistory {
  /// To scale by. It is empty in the pass that finds the first.
  graph::Tensor expected;
  /// Where the pass leaves the amax that it finds.
  graph::Tensor latest;
};

/// Casts the factors of a training pass's GEMMs to fp8, each once, in as few passes over memory as
/// it can. The op that makes a tensor finds its amax, if it is one that can. An activation whose
/// amax is known beforehand is cast as it is made.
class Casts {
 public:
  /// A layout that is never read is dropped with the dead ops.
  struct Cast {
    graph::Tensor amax;
    graph::Tensor plain;
    graph::Tensor transposed;
  };

  /// What a tensor is to a linear layer, which a pass applies once and may then recompute.
  struct Use {
    /// Its matrix's index.
    int layer = 0;
    /// Its result's gradient, in E5M2, rather than its input.
    bool is_gradient = false;
    /// Whether it is needed in bf16 too.
    bool has_other_readers = false;
    AmaxHistory history;
  };

  explicit Casts(graph::Graph& graph) : graph_(graph) {}

  const Cast& of(const graph::Tensor& tensor, const Use& use);
  /// If the tensor has been cast, its transpose is made here instead, and need not be kept.
  void transpose_again(const graph::Tensor& tensor);

 private:
  /// Which tensor: its buffer or storage, its offset there, and its shape.
  using Identity = std::tuple<const Buffer*, int, int64_t, int64_t, int64_t>;
  static Identity identity_of(const graph::Tensor& tensor) {
    return {tensor.place.buffer, tensor.storage, tensor.place.offset, tensor.rows, tensor.cols};
  }

  graph::Graph& graph_;
  std::map<Identity, Cast> casts_;
  /// The amax of each activation, by layer and `is_gradient`, for when it is recomputed.
  std::map<std::pair<int, bool>, graph::Tensor> found_;
};

}  // namespace accelbench::models
