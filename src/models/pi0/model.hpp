#pragma once

#include "models/pi0/activations.hpp"
#include "models/pi0/weights.hpp"

namespace accelbench::pi0 {

struct Step {
  /// As far as the action features. It is empty where the step before has left them.
  models::OpList input;
  models::OpList rest;

  void enqueue(Stream& stream) const {
    input.enqueue(stream);
    rest.enqueue(stream);
  }
};

/// The policy as lists of ops, in the order they run.
struct Stages {
  /// From images and the prompt to `embedded_prefix`.
  models::OpList vision;
  /// From there to each layer's keys and values.
  models::OpList prefix;
  /// Each from `actions[step]` to `actions[step + 1]`. The first also embeds the state.
  std::vector<Step> steps;
};

/// Adds the parts of the policy to lists of ops.
class Model {
 public:
  Model(const Weights& weights, const Activations& activations, const CallShape& shape)
      : w_(weights), a_(activations), shape_(shape), dtype_(activation_dtype(weights.precision)) {}

  Stages stages(models::KernelSet& kernels) const;

  void vision_layers(models::OpList& stage, size_t most) const;

  /// Of either Gemma.
  size_t layers() const { return w_.prefix.size(); }
  /// From the prefix's keys and values of the layer before, to this one's.
  void prefix_as_far_as(models::OpList& stage, size_t layer) const;

  void step_input(models::OpList& stage, int64_t step) const;
  void begin_step(models::OpList& stage, int64_t step) const;
  void expert_layer(models::OpList& stage, size_t layer) const;
  /// Its two halves: as far as the queries, keys and values, and from there to its output.
  void expert_heads(models::OpList& stage, size_t layer) const;
  void expert_output(models::OpList& stage, size_t layer) const;
  void update_actions(models::OpList& stage, int64_t step) const;
  /// The expert's layers from this one on, and the update of the actions.
  void finish_step(models::OpList& stage, int64_t step, size_t first_layer) const;

 private:
  /// One of the two Gemmas: its run of positions in the sequence that they share, and its memory.
  struct Gemma {
    const std::vector<GemmaLayer>& layers;
    int64_t first;
    int64_t count;
    View embedded;
    const Workspace& work;
    /// Empty where every layer reuses the workspace's.
    std::span<const View> queries;
    std::span<const View> outputs;

    View queries_of(size_t layer) const { return queries.empty() ? work.q : queries[layer]; }
    View output_of(size_t layer) const { return outputs.empty() ? work.x : outputs[layer]; }
    View input_of(size_t layer) const { return layer == 0 ? embedded : output_of(layer - 1); }
  };

  Gemma prefix() const { return {w_.prefix, 0, shape_.prefix(), a_.embedded_prefix, a_.of_prefix}; }
  Gemma expert() const {
    return {w_.expert,    shape_.prefix(),   shape_.suffix(),  a_.embedded_suffix,
            a_.of_expert, a_.expert_queries, a_.expert_outputs};
  }
  View row_of(View matrix, int64_t row, int64_t cols) const {
    return matrix.at(row * cols * size_of(dtype_));
  }

  void embed_prefix(models::OpList& stage) const;
  void vision_layer(models::OpList& stage, const VisionLayer& weights, int64_t images) const;
  void embed_state_and_noise(models::OpList& stage) const;
  void mix_actions_and_time(models::OpList& stage, int64_t step) const;
  /// Leaves the layer's queries, and its keys and values at their positions in its cache.
  void project_heads(models::OpList& stage, const Gemma& gemma, size_t index,
                     const Matrix& qkv) const;
  /// The rest of that layer.
  void attend_and_mix(models::OpList& stage, const Gemma& gemma, size_t index) const;

  const Weights& w_;
  const Activations& a_;
  CallShape shape_;
  DType dtype_;
};

}  // namespace accelbench::pi0
