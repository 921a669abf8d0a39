#include "models/layers/casts.hpp"

namespace accelbench::models {
namespace {

using graph::Node;
using graph::Tensor;

/// The latest op to write the tensor, if it wrote just that. Adding a node may move it.
Node* maker_of(graph::Graph& graph, const Tensor& tensor) {
  if (tensor.storage < 0) return nullptr;
  for (size_t index = graph.nodes.size(); index-- > 0;) {
    Node& node = graph.nodes[index];
    int64_t written = 0;
    for (size_t slot = 0; slot < node.tensors.size(); ++slot) {
      if (node.writes(slot) && node.tensors[slot].storage == tensor.storage)
        written += node.tensors[slot].elements();
    }
    if (written > 0) return written == tensor.elements() && node.op() != nullptr ? &node : nullptr;
  }
  return nullptr;
}

/// Has the node find its result's amax too, if it is one of these ops.
template <typename... Ops>
bool ask_for_amax(Node& node, const Tensor& amax) {
  const auto ask = [&]<typename Op>(Op* op) {
    if (op == nullptr || node.tensors[Op::kAmax]) return false;
    if constexpr (requires { op->finds_amax; }) {
      op->finds_amax = true;
    } else {
      op->forward.finds_amax = true;
    }
    node.tensors[Op::kAmax] = amax;
    return true;
  };
  return (ask(node.as<Ops>()) || ...);
}

/// Null unless the node is an activation, or for a gradient an activation's backward pass.
const ops::Activate* activation_in(const Node* node, bool is_gradient) {
  if (node == nullptr) return nullptr;
  const auto* backward = node->as<ops::ActivateBackward>();
  return !is_gradient          ? node->as<ops::Activate>()
         : backward != nullptr ? &backward->forward
                               : nullptr;
}

}  // namespace

void Casts::transpose_again(const Tensor& tensor) {
  const auto found = casts_.find(identity_of(tensor));
  if (found == casts_.end()) return;
  Cast& cast = found->second;
  cast.transposed = graph_.like(cast.transposed);
  cast_fp8(graph_, tensor, cast.amax, {}, cast.transposed);
}

const Casts::Cast& Casts::of(const Tensor& tensor, const Use& use) {
  Cast& cast = casts_[identity_of(tensor)];
  if (cast.plain) return cast;
  const DType format = use.is_gradient ? DType::fp8_e5m2 : DType::fp8;
  cast.plain = graph_.tensor(format, tensor.rows, tensor.cols);
  cast.transposed = graph_.tensor(format, tensor.cols, tensor.rows);

  Node* maker = maker_of(graph_, tensor);
  const ops::Activate* activation = activation_in(maker, use.is_gradient);
  if (activation != nullptr && !use.has_other_readers) {
    const auto& [expected, latest] = use.history;
    Tensor& found = found_[{use.layer, use.is_gradient}];
    cast.amax = expected ? expected : found;
    if (cast.amax) {
      // Nothing then reads the maker's result, so it is dropped.
      const ops::CastActivation op{.rows = activation->rows,
                                   .cols = activation->cols,
                                   .activation = activation->activation,
                                   .gated = activation->gated,
                                   .backward = use.is_gradient,
                                   .transposed = true,
                                   .finds_new_amax = !found && expected};
      graph_.add(
          op, {maker->tensors.front().part(0, op.rows, op.x_cols()), cast.amax, cast.plain,
               cast.transposed, op.backward ? maker->tensors[ops::ActivateBackward::kDY] : Tensor{},
               op.finds_new_amax ? latest : Tensor{}});
      found = cast.amax;
      return cast;
    }
    found = cast.amax = latest ? latest : graph_.tensor(DType::fp32, 1, 1);
  } else {
    cast.amax = graph_.tensor(DType::fp32, 1, 1);
  }

  if (maker == nullptr ||
      !ask_for_amax<ops::RmsNorm, ops::RmsNormBackward, ops::LayerNorm, ops::LayerNormBackward,
                    ops::Activate, ops::ActivateBackward, ops::MergeHeads>(*maker, cast.amax))
    reduce(graph_, tensor, ops::Reduce::Kind::amax, cast.amax);
  cast_fp8(graph_, tensor, cast.amax, cast.plain, cast.transposed);
  return cast;
}

}  // namespace accelbench::models
