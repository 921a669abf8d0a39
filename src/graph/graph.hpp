#pragma once

#include <map>

#include "device/communicator.hpp"
#include "device/device.hpp"
#include "graph/tensor.hpp"
#include "ops/op.hpp"

namespace accelbench::graph {

/// Fills its one tensor with zeros.
struct Zero {};

/// Starts a collective, which runs beside the nodes that follow until an Await of its ticket.
struct Collective {
  enum Slot { kTo, kFrom };
  enum class Kind { all_gather, reduce_scatter, all_reduce };

  Kind kind = Kind::all_reduce;
  /// Which of the run's communicators it uses.
  int group = 0;
  Reduction reduction = Reduction::sum;
  int ticket = 0;
};

/// It has its collective's tensors, so that they keep their memory until then.
struct Await {
  int ticket = 0;
};

struct Node {
  using Work = std::variant<ops::Op, Zero, Collective, Await>;

  Work work;
  /// Indexed by the op's `Slot`.
  std::vector<Tensor> tensors;
  /// A bit for each slot.
  uint32_t written = 0;
  size_t stage = 0;
  /// The share of its work that is not padding.
  double filled = 1;

  /// Null if it is something else.
  const ops::Op* op() const { return std::get_if<ops::Op>(&work); }
  template <typename Op>
  const Op* as() const {
    return std::get_if<Op>(op());
  }
  template <typename Op>
  Op* as() {
    return std::get_if<Op>(std::get_if<ops::Op>(&work));
  }

  bool writes(size_t slot) const { return (written >> slot & 1) != 0; }
  Arguments places() const;
};

/// Throws std::invalid_argument, naming the operand and the rule, unless each tensor has the type,
/// size and layout that the op takes in its slot.
Node node_of(const ops::Op& op, std::vector<Tensor> tensors);

/// The nodes from `first` up to `end`.
struct Range {
  size_t first = 0;
  size_t end = 0;
};

/// What some nodes' GEMMs and attention cost, without padding.
struct Cost {
  double fp8_flops = 0;
  double other_flops = 0;
  /// The matrices of Linear ops, counted at each use.
  double weight_bytes = 0;
};

/// Work in order, on tensors whose memory is planned afterwards. Building one needs no device.
/// Models fill it through builders.hpp, and passes.hpp rewrites it.
struct Graph {
  /// A run of nodes that is launched, captured and timed as one.
  struct Stage {
    std::string name;
    /// It shares no temporary memory with the stages before, so a back end may overlap them.
    bool may_start_early = false;
  };

  /// The memory of one of the graph's own tensors, and of the views of it.
  struct Storage {
    int64_t bytes = 0;
    /// It has a name or is no temporary, so nothing else ever takes its memory.
    bool lasts = false;
    /// The storage that had its name before it, or -1.
    int previous = -1;
    /// The nodes from its first use to its last, once `find_lifetimes` has run.
    Range life;
    int64_t offset = 0;
  };

  Tensor tensor(DType dtype, int64_t rows, int64_t cols, Kind kind = Kind::temporary);
  Tensor like(const Tensor& other) { return tensor(other.dtype, other.rows, other.cols); }

  void begin_stage(std::string name) { stages.push_back({std::move(name)}); }
  Node& add(Node node);
  Node& add(const ops::Op& op, std::vector<Tensor> tensors) {
    return add(node_of(op, std::move(tensors)));
  }
  /// Moves the nodes from `first` on back to `position`.
  void move_back(size_t first, size_t position);

  /// Lets a check find the tensor after a run. A later tensor of the same name, which must be no
  /// larger, takes over its memory. A fused kernel need not write one that only passes between its
  /// own ops.
  void name(const std::string& name, int64_t index, const Tensor& tensor);
  const Tensor& named(const std::string& name, int64_t index = 0) const;

  Range all() const { return {0, nodes.size()}; }
  Range stage(size_t index) const;
  std::vector<Range> stage_ranges() const;
  std::span<const Node> nodes_in(Range range) const {
    return std::span(nodes).subspan(range.first, range.end - range.first);
  }
  Cost cost_of(Range range) const;

  void find_lifetimes();
  /// Whether anything from node `end` on may need the tensor.
  bool is_needed_from(size_t end, const Tensor& tensor) const;
  /// The first node from `first` on that reads the placed tensor, or else the end.
  size_t next_reader(const Tensor& tensor, size_t first) const;

  /// Calls `change` on every tensor of its own storages, wherever the graph names it.
  void change_tensors(const std::function<void(Tensor&)>& change);

  std::vector<Node> nodes;
  std::vector<Storage> storages;
  std::vector<Stage> stages;
  std::map<std::pair<std::string, int64_t>, Tensor> names;
  int tickets = 0;
};

}  // namespace accelbench::graph
