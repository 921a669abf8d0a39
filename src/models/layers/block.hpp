#pragma once

#include "models/layers/layers.hpp"

namespace accelbench::models {

struct KeysAndValues {
  Tensor k;
  Tensor v;
};

/// A pre-norm transformer block, with its backward pass: Llama's, Gemma's or SigLIP's. With
/// adaptive norms its residuals are gated, as in Pi0.5's expert. In a layout of several parts, each
/// rank has some of its heads and some of its MLP.
class Block {
 public:
  struct Design {
    int64_t hidden_size = 0;
    /// With no heads and no MLP, the block gives only its keys and values.
    int64_t heads = 0;
    int64_t intermediate_size = 0;
    int64_t kv_heads = 0;
    int64_t head_size = 0;
    /// Under `two_blocks`, the first of a run of tokens belongs with those before it.
    ops::Mask mask = ops::Mask::none;
    /// A sliding window, as ops::Attention has it.
    int64_t window = 0;
    /// LayerNorm brings SigLIP's names and its plain MLP; the others have a gated one.
    Norm::Kind norm = Norm::Kind::rms;
    float epsilon = 1e-6F;
    ops::Activation activation = ops::Activation::gelu;
    bool attention_bias = false;
    /// Whether `attention_bias` is also the output projection's.
    bool biases_output = true;
    bool mlp_bias = false;
    /// Normalises each head's query and key before RoPE, as Qwen3 does.
    bool qk_norm = false;
    /// Of the query, key, value and gate matrices, and of the others.
    Initial initial;
    Initial output_initial;
    Fp8Use attention_fp8{Fp8Use::When::always};
    Fp8Use mlp_fp8{Fp8Use::When::always};
  };

  /// Of a block with adaptive norms.
  struct Modulations {
    Modulation attention, mlp;
  };

  /// What a run of tokens attends to, and is adapted by.
  struct Context {
    int64_t samples = 0;
    /// A row for each of their positions; empty for no RoPE.
    Tensor rope;
    /// Of the tokens before them in each sample.
    KeysAndValues earlier;
    /// If given, a KV cache that holds the earlier tokens already, and takes these after them.
    KeysAndValues cache;
    Modulations modulations;
    /// If given, a paged KV cache that takes these tokens, which are each sample's first.
    graph::PagedCache pages;
    /// If given, they are each sample's last instead, and `rope` has all the cache's positions.
    Tensor lengths;
    /// Under `two_blocks`, whether the whole of the first block is among the earlier tokens.
    bool is_second_block = false;
  };

  /// The tensors of one pass through the block.
  struct Pass {
    Context context;
    Tensor x, normed, q;
    /// What `qk_norm` starts from.
    graph::Heads projected;
    KeysAndValues own, seen;
    graph::AttentionResult attended;
    Tensor h, mlp_normed, expanded, activated, y;
    /// The results of the two residual branches, where a gate comes before they are added.
    Tensor attention_branch, mlp_branch;
  };

  struct Gradients {
    Tensor x;
    KeysAndValues earlier;
  };

  /// `name` ends with a dot.
  Block(ParameterLayout& layout, const std::string& name, const Design& design);

  Pass forward(Layers& layers, const Tensor& x, const Context& context) const;
  /// `from_later` is the gradient that later tokens give this pass's keys and values. The
  /// gradients of the context's modulations go into `d_modulations`.
  Gradients backward(Layers& layers, Pass kept, Recompute recompute, const Tensor& d_y,
                     const KeysAndValues& from_later = {},
                     const Modulations& d_modulations = {}) const;

  int64_t matrix_parameters() const;
  /// The gain of the norm whose result the matrix multiplies; empty if it is not such a matrix.
  Weight gain_before(const Weight& matrix) const;

 private:
  bool is_gated() const { return design_.norm != Norm::Kind::layer; }
  ops::Attention attention_of(const Layers& layers, const Pass& pass) const;
  int64_t own_kv_heads(const Layers& layers) const {
    return design_.kv_heads / layers.teams().tensor.size;
  }
  /// Both give the queries, keys and values side by side, before RoPE.
  Tensor project(Layers& layers, Pass& pass) const;
  Tensor normalise_heads(Layers& layers, const graph::Heads& projected) const;
  void attend(Layers& layers, Pass& pass) const;
  void attend_in_team(Layers& layers, Pass& pass) const;
  ContextAttention team_attention(const Layers& layers, const Pass& pass) const;
  /// From the gradient of the output projection's result.
  graph::Heads attend_backward(Layers& layers, const Pass& kept, const Tensor& d_attention,
                               std::optional<ContextAttention>& in_team) const;
  /// Returns the gradient of the merged projection.
  Tensor heads_backward(Layers& layers, const Pass& kept, graph::Heads d_heads) const;
  static void append(Layers& layers, Pass& pass);
  void expand(Layers& layers, Pass& pass) const;
  /// All but the MLP's last layer.
  Pass begin(Layers& layers, const Tensor& x, const Context& context) const;

  Design design_;
  Norm attention_norm_;
  Dense qkv_;
  Norm q_norm_;
  Norm k_norm_;
  Dense out_;
  Norm mlp_norm_;
  Dense expand_;
  Dense contract_;
};

}  // namespace accelbench::models
