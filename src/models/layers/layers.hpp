#pragma once

#include <cstdint>
#include <vector>

#include "models/layers/casts.hpp"
#include "models/layers/parallel.hpp"
#include "models/weights.hpp"

namespace accelbench::models {

using graph::Quantised;
using graph::Tokens;

/// Where a training pass finds weights and leaves gradients, which it may have to gather and
/// reduce.
class WeightStore {
 public:
  struct Gradient {
    Tensor tensor;
    /// Whether it already holds a part, which must be added to.
    bool begun = false;
  };

  virtual ~WeightStore() = default;
  virtual Tensor value(const Weight& weight) = 0;
  /// Whether its GEMMs run in fp8.
  virtual bool is_quantised(const Weight& weight) const = 0;
  virtual Quantised quantised(const Weight& weight, bool transposed) = 0;
  /// Of the input of this weight's layer, or of its result's gradient.
  virtual AmaxHistory history(const Weight& weight, bool of_gradient) const = 0;
  virtual Gradient gradient(const Weight& weight) = 0;
  /// The pass adds no more to this unit's gradient.
  virtual void finish(int unit) = 0;
};

/// A linear layer.
struct Dense {
  struct Output {
    /// Without ".weight".
    std::string name;
    int64_t size = 0;
    Initial initial;
  };

  /// Layers with the same input, merged into one.
  static Dense declare(ParameterLayout& layout, int unit, const std::vector<Output>& outputs,
                       const Shape& input, bool biased, Split split = Split::none);

  Weight matrix;
  Weight bias;
  /// With split rows, each rank gives some of the outputs. With split columns it takes some of the
  /// inputs, and the ranks add up their results. So one of each follow each other.
  Split split = Split::none;
};

struct Norm {
  /// Gemma's multiplies by one plus its weight. An adaptive one has a Modulation and no weight.
  enum class Kind { rms, gemma, layer, adaptive };

  static Norm declare(ParameterLayout& layout, const std::string& name, int64_t size, Kind kind,
                      float epsilon);

  Kind kind = Kind::rms;
  float epsilon = 0;
  Weight weight;
  Weight bias;
};

/// What adapts a norm, and gates the residual branch that starts with it: a row for each sample, or
/// one for all.
struct Modulation {
  Tensor scale, shift, gate;

  /// From the result of a linear layer that gives the three side by side, for norm after norm.
  static Modulation of_norm(int64_t index, const Tensor& all, int64_t size) {
    const auto part = [&](int64_t which) { return all.columns((3 * index + which) * size, size); };
    return {part(0), part(1), part(2)};
  }
};

/// The layers that models are made of, each beside its backward pass. They add plain ops to a graph
/// and return the tensors that those will fill. A backward pass returns its input's gradient.
class Layers {
 public:
  /// For inference, which has no backward passes.
  Layers(graph::Graph& graph, const Weights& weights, const Team& tensor = {})
      : graph_(graph), frozen_(&weights), dtype_(weights.dtype()), teams_{tensor} {}
  /// For training. With `fp8`, the store says which GEMMs run in it, and the rest is in bf16.
  Layers(graph::Graph& graph, WeightStore& weights, DType precision, const Teams& teams = {})
      : graph_(graph),
        store_(&weights),
        dtype_(precision == DType::fp8 ? DType::bf16 : precision),
        teams_(teams) {}

  graph::Graph& graph() const { return graph_; }
  bool is_training() const { return store_ != nullptr; }
  DType dtype() const { return dtype_; }
  /// Whether it trains in fp8.
  bool is_quantised(const Dense& layer) const {
    return is_training() && store_->is_quantised(layer.matrix);
  }
  const Teams& teams() const { return teams_; }
  Tensor tensor(int64_t rows, int64_t cols) const { return graph_.tensor(dtype_, rows, cols); }
  /// In inference it may be padded.
  Tensor value(const Weight& weight) const;
  /// The pass adds no more to the gradient of this weight's unit.
  void finish(const Weight& weight) const { store_->finish(weight.unit); }

  /// Around split layers: all the tensor team's tokens from this rank's share of them, and this
  /// rank's share of the team's sum. In inference every rank has all the tokens.
  Tensor gather(const Tensor& x);
  Tensor add_parts(const Tensor& term);

  Tensor linear(const Dense& layer, const Tensor& x, const Tensor& residual = {});
  Tensor linear_backward(const Dense& layer, const Tensor& x, const Tensor& d_y,
                         const Tensor& into = {});

  /// Before `linear_backward`, for an `x` that is kept anyway: in fp8, its cast then need not be.
  void cast_again(const Tensor& x) { casts_.transpose_again(x); }

  /// `linear` without split columns, for a context rank: `use` gets the result for each chunk of
  /// its rows as soon as that is made.
  void linear_by_chunk(const Dense& layer, const Tensor& x,
                       const std::function<void(Chunk, const Tensor&)>& use);
  struct HalfDone {
    Tensor d_x;
    std::function<void()> add_matrix_gradient;
  };
  /// `linear_backward` without split rows, which leaves the matrix's gradient to the caller, to
  /// hide a collective behind.
  HalfDone begin_linear_backward(const Dense& layer, const Tensor& x, const Tensor& d_y);

  Tensor norm(const Norm& layer, const Tensor& x, const Modulation& modulation = {});
  /// `d_skip` is the gradient that reaches `x` around the layer. An adaptive norm writes those of
  /// its scale and shift into `d_modulation`.
  Tensor norm_backward(const Norm& layer, const Tensor& x, const Tensor& d_y,
                       const Tensor& d_skip = {}, const Modulation& modulation = {},
                       const Modulation& d_modulation = {});

  Tensor activate(const Tensor& x, ops::Activation activation, bool gated) {
    return graph::activate(graph_, x, activation, gated);
  }
  Tensor activate_backward(const Tensor& x, const Tensor& d_y, ops::Activation activation,
                           bool gated) {
    return graph::activate_backward(graph_, x, d_y, activation, gated);
  }

  /// Under tensor parallelism the table has split rows, and the ids are all the team's.
  Tensor embed(const Weight& table, const Tensor& ids);
  void embed_backward(const Weight& table, const Tensor& ids, float scale, const Tensor& d_y);
  /// The logits, which are this rank's part of each row, become their own gradient.
  void cross_entropy(const Tensor& logits, const Tensor& labels, float weight,
                     const Tensor& losses);
  /// Adds the sum of the rows to a weight's gradient.
  void sum_into_gradient(const Weight& weight, const Tensor& rows);

 private:
  /// Of the input in fp8 and the matrix.
  Tensor multiply_quantised(const Quantised& x, const Quantised& w, const Tensor& bias,
                            const Tensor& residual);
  /// What both of a layer's backward GEMMs take, once any bias has its gradient.
  Tensor result_gradient(const Dense& layer, const Tensor& d_y);
  Tensor multiply(const Dense& layer, const Tensor& x, const Tensor& bias, const Tensor& residual);
  void add_matrix_gradient(const Dense& layer, const Tensor& x, const Tensor& d_y);
  Tensor input_gradient(const Dense& layer, const Tensor& d_y, const Tensor& into);
  ops::VocabularyPart vocabulary_part() const { return {teams_.tensor.size, teams_.tensor.rank}; }

  /// The weight with which Gemma's norm only normalises.
  Tensor no_gain(int64_t size);

  const Casts::Cast& cast(const Dense& layer, const Tensor& tensor, bool is_gradient);

  graph::Graph& graph_;
  const Weights* frozen_ = nullptr;
  WeightStore* store_ = nullptr;
  DType dtype_;
  Teams teams_;
  Tensor no_gain_;
  Casts casts_{graph_};
};

/// What a block's backward pass computes again rather than keeps. `selective` keeps the attention
/// half's results; `full` keeps only the block's input.
enum class Recompute { none, selective, full };

/// One of the matrices that make up a sample.
struct Input {
  /// `values` have the type of the model's activations.
  enum class Kind { ids, values, fp32_values };

  Kind kind = Kind::values;
  int64_t rows = 0;
  int64_t cols = 0;
};

/// The samples of one forward and backward pass.
struct Batch {
  int64_t samples = 0;
  /// The samples' matrices, stacked, in the order of `Trainable::inputs`. They and `rope` have
  /// only this context rank's tokens.
  std::vector<Tensor> inputs;
  Tensor rope;
  /// One sample's share of the step's loss.
  double share = 1;
  Recompute recompute = Recompute::none;
};

/// A model with a loss, at one length of sequence.
class Trainable : public Handle {
 public:
  const ParameterLayout& layout() const { return layout_; }

  virtual std::vector<Input> inputs() const = 0;
  /// The angle by which each pair of a head turns from one position to the next.
  virtual std::vector<double> frequencies() const = 0;
  /// The tokens of a sample.
  virtual int64_t sequence() const = 0;
  /// Of a sample's forward and backward passes, without recomputation or a discount for masks.
  virtual double flops() const = 0;

  /// Adds both passes. Returns fp32 values whose mean is the batch's loss.
  virtual Tensor differentiate(Layers& layers, const Batch& batch) const = 0;

 protected:
  ParameterLayout layout_;
};

}  // namespace accelbench::models
