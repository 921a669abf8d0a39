#include "models/layers/block.hpp"

#include <array>

namespace accelbench::models {
namespace {

/// Where a pass's earlier tokens, and its own, lie among the keys that it sees.
struct Positions {
  explicit Positions(const Block::Pass& pass) {
    const Block::Context& context = pass.context;
    const int64_t before = context.earlier.k.rows / context.samples;
    const int64_t count = pass.x.rows / context.samples;
    const int64_t capacity = std::max(before + count, context.cache.k.rows / context.samples);
    earlier = {0, before, capacity};
    own = {before, count, capacity};
    all = {0, before + count, capacity};
  }

  Tokens earlier;
  Tokens own;
  Tokens all;
};

constexpr std::array kKeysThenValues{&KeysAndValues::k, &KeysAndValues::v};

/// `residual + gate ⊙ layer(x)`, and the layer's own result if there is a gate.
std::pair<Tensor, Tensor> add_branch(Layers& layers, const Dense& layer, const Tensor& x,
                                     const Tensor& gate, const Tensor& residual) {
  if (!gate) return {layers.linear(layer, x, residual), {}};
  const Tensor branch = layers.linear(layer, x);
  return {modulate(layers.graph(), branch, {.scale = gate, .residual = residual}), branch};
}

/// Returns the branch's gradient, given the sum's.
Tensor gate_backward(Layers& layers, const Tensor& branch, const Tensor& gate, const Tensor& d_sum,
                     const Tensor& d_gate) {
  return gate ? modulate_backward(layers.graph(), branch, {gate}, d_sum, {d_gate}) : d_sum;
}

/// With a row for each head.
Tensor by_head(const Tensor& x, int64_t head_size) {
  return x.part(0, x.elements() / head_size, head_size);
}

}  // namespace

Block::Block(ParameterLayout& layout, const std::string& name, const Design& design)
    : design_(design) {
  const int unit = layout.add_unit();
  const bool gated = is_gated();
  const auto norm = [&](const char* part) {
    return Norm::declare(layout, name + part, design.hidden_size, design.norm, design.epsilon);
  };
  const std::string attention = name + "self_attn.";
  const int64_t of_q = design.heads * design.head_size;
  const int64_t of_kv = design.kv_heads * design.head_size;
  attention_norm_ = norm(gated ? "input_layernorm" : "layer_norm1");
  qkv_ = Dense::declare(layout, unit,
                        {{attention + "q_proj", of_q, design.initial},
                         {attention + "k_proj", of_kv, design.initial},
                         {attention + "v_proj", of_kv, design.initial}},
                        {design.hidden_size}, design.attention_bias, Split::rows);
  layout.set_fp8_use(qkv_.matrix, design.attention_fp8);
  if (design.heads == 0) return;
  if (design.qk_norm) {
    q_norm_ =
        Norm::declare(layout, attention + "q_norm", design.head_size, design.norm, design.epsilon);
    k_norm_ =
        Norm::declare(layout, attention + "k_norm", design.head_size, design.norm, design.epsilon);
  }
  out_ = Dense::declare(
      layout, unit,
      {{attention + (gated ? "o_proj" : "out_proj"), design.hidden_size, design.output_initial}},
      {of_q}, design.attention_bias && design.biases_output, Split::columns);
  mlp_norm_ = norm(gated ? "post_attention_layernorm" : "layer_norm2");
  expand_ = Dense::declare(
      layout, unit,
      {{name + (gated ? "mlp.gate_proj" : "mlp.fc1"), design.intermediate_size, design.initial},
       {name + "mlp.up_proj", gated ? design.intermediate_size : 0, design.output_initial}},
      {design.hidden_size}, design.mlp_bias, Split::rows);
  contract_ = Dense::declare(
      layout, unit,
      {{name + (gated ? "mlp.down_proj" : "mlp.fc2"), design.hidden_size, design.output_initial}},
      {design.intermediate_size}, design.mlp_bias, Split::columns);
  layout.set_fp8_use(out_.matrix, design.attention_fp8);
  layout.set_fp8_use(expand_.matrix, design.mlp_fp8);
  layout.set_fp8_use(contract_.matrix, design.mlp_fp8);
}

int64_t Block::matrix_parameters() const {
  return qkv_.matrix.elements() + out_.matrix.elements() + expand_.matrix.elements() +
         contract_.matrix.elements();
}

Weight Block::gain_before(const Weight& matrix) const {
  if (matrix.index == qkv_.matrix.index) return attention_norm_.weight;
  return matrix.index == expand_.matrix.index ? mlp_norm_.weight : Weight{};
}

ops::Attention Block::attention_of(const Layers& layers, const Pass& pass) const {
  const int64_t keys = pass.seen.k.rows / pass.context.samples * layers.teams().context.size;
  const ops::Mask mask = pass.context.is_second_block ? ops::Mask::none : design_.mask;
  return {.batch = pass.context.samples,
          .head_size = design_.head_size,
          .mask = mask,
          .prefix = mask == ops::Mask::two_blocks ? Positions(pass).own.first + 1 : 0,
          // More kernels take attention that has no window.
          .window = design_.window < keys ? design_.window : 0,
          .for_backward = layers.is_training()};
}

Tensor Block::project(Layers& layers, Pass& pass) const {
  const Tensor merged = layers.linear(qkv_, pass.normed);
  if (!design_.qk_norm) return merged;
  pass.projected = split_heads(layers.graph(), merged, {}, own_kv_heads(layers), design_.head_size);
  return normalise_heads(layers, pass.projected);
}

Tensor Block::normalise_heads(Layers& layers, const graph::Heads& projected) const {
  const int64_t size = design_.head_size;
  const auto normed = [&](const Norm& norm, const Tensor& x) {
    return layers.norm(norm, by_head(x, size)).part(0, x.rows, x.cols);
  };
  const auto& [q, k, v] = projected;
  return merge_heads(layers.graph(), {normed(q_norm_, q), normed(k_norm_, k), v}, {}, size);
}

ContextAttention Block::team_attention(const Layers& layers, const Pass& pass) const {
  return {layers.graph(),
          layers.teams().context,
          attention_of(layers, pass),
          {pass.q, pass.seen.k, pass.seen.v}};
}

/// The early chunk's keys and values are gathered while the late chunk is projected.
void Block::attend_in_team(Layers& layers, Pass& pass) const {
  graph::Graph& graph = layers.graph();
  const int64_t size = design_.head_size;
  const int64_t parts = layers.teams().tensor.size;
  const auto new_heads = [&] {
    const auto of = [&](int64_t heads) {
      return layers.tensor(parts * pass.x.rows, heads / parts * size);
    };
    return graph::Heads{of(design_.heads), of(design_.kv_heads), of(design_.kv_heads)};
  };
  const graph::Heads own = new_heads();
  if (design_.qk_norm) pass.projected = new_heads();
  pass.q = own.q;
  pass.seen = pass.own = {own.k, own.v};

  ContextAttention in_team = team_attention(layers, pass);
  layers.linear_by_chunk(qkv_, pass.normed, [&](Chunk chunk, Tensor merged) {
    if (design_.qk_norm) {
      const graph::Heads projected = chunk_of(pass.projected, chunk);
      split_heads(graph, merged, {}, size, projected);
      merged = normalise_heads(layers, projected);
    }
    split_heads(graph, merged, chunk_of(pass.context.rope, chunk), size, chunk_of(own, chunk));
    in_team.prefetch(chunk);
  });
  pass.attended = in_team.forward();
}

void Block::attend(Layers& layers, Pass& pass) const {
  if (layers.teams().context.size > 1) return attend_in_team(layers, pass);
  graph::Graph& graph = layers.graph();
  const Context& context = pass.context;
  const Tensor merged = project(layers, pass);
  if (context.lengths) {
    const auto [q, output] = paged_attention(graph, merged, context.rope, context.lengths,
                                             context.pages, design_.window);
    pass.q = q;
    pass.attended.output = output;
    return;
  }
  const auto [q, k, v] =
      split_heads(graph, merged, context.rope, own_kv_heads(layers), design_.head_size);
  pass.q = q;
  pass.own = {k, v};
  append(layers, pass);
  if (context.pages.keys) store_kv(graph, k, v, context.pages, design_.head_size);
  if (design_.heads > 0)
    pass.attended = attention(graph, attention_of(layers, pass), {q, pass.seen.k, pass.seen.v});
}

graph::Heads Block::attend_backward(Layers& layers, const Pass& kept, const Tensor& d_attention,
                                    std::optional<ContextAttention>& in_team) const {
  const Tensor& output = kept.attended.output;
  if (in_team) {
    const Layers::HalfDone projection = layers.begin_linear_backward(out_, output, d_attention);
    return in_team->backward(kept.attended, projection.d_x, projection.add_matrix_gradient);
  }
  return attention_backward(layers.graph(), attention_of(layers, kept),
                            {kept.q, kept.seen.k, kept.seen.v}, kept.attended,
                            layers.linear_backward(out_, output, d_attention));
}

Tensor Block::heads_backward(Layers& layers, const Pass& kept, graph::Heads d_heads) const {
  graph::Graph& graph = layers.graph();
  const int64_t size = design_.head_size;
  if (!design_.qk_norm) return merge_heads(graph, d_heads, kept.context.rope, size);
  d_heads = split_heads(graph, merge_heads(graph, d_heads, kept.context.rope, size), {},
                        own_kv_heads(layers), size);
  const auto through = [&](const Norm& norm, const Tensor& x, const Tensor& d_y) {
    return layers.norm_backward(norm, by_head(x, size), by_head(d_y, size)).part(0, x.rows, x.cols);
  };
  return merge_heads(graph,
                     {through(q_norm_, kept.projected.q, d_heads.q),
                      through(k_norm_, kept.projected.k, d_heads.k), d_heads.v},
                     {}, size);
}

/// Puts the pass's keys and values after the earlier ones.
void Block::append(Layers& layers, Pass& pass) {
  const Context& context = pass.context;
  const Positions positions(pass);
  for (const auto part : kKeysThenValues) {
    const Tensor& cache = context.cache.*part;
    Tensor& seen = pass.seen.*part;
    if (cache) {
      copy(layers.graph(), pass.own.*part, cache.tokens(positions.own));
      seen = cache.tokens(positions.all);
    } else if (context.earlier.k) {
      seen = layers.tensor(context.samples * positions.all.count, pass.own.k.cols);
      copy(layers.graph(), context.earlier.*part, seen.tokens(positions.earlier));
      copy(layers.graph(), pass.own.*part, seen.tokens(positions.own));
    } else {
      seen = pass.own.*part;
    }
  }
}

void Block::expand(Layers& layers, Pass& pass) const {
  pass.mlp_normed = layers.norm(mlp_norm_, pass.h, pass.context.modulations.mlp);
  pass.expanded = layers.linear(expand_, pass.mlp_normed);
  pass.activated = layers.activate(pass.expanded, design_.activation, is_gated());
}

Block::Pass Block::begin(Layers& layers, const Tensor& x, const Context& context) const {
  const Modulations& by = context.modulations;
  Pass pass{.context = context, .x = x, .normed = layers.norm(attention_norm_, x, by.attention)};
  attend(layers, pass);
  if (design_.heads == 0) return pass;

  std::tie(pass.h, pass.attention_branch) =
      add_branch(layers, out_, pass.attended.output, by.attention.gate, x);
  expand(layers, pass);
  return pass;
}

Block::Pass Block::forward(Layers& layers, const Tensor& x, const Context& context) const {
  Pass pass = begin(layers, x, context);
  if (design_.heads > 0)
    std::tie(pass.y, pass.mlp_branch) =
        add_branch(layers, contract_, pass.activated, context.modulations.mlp.gate, pass.h);
  return pass;
}

Block::Gradients Block::backward(Layers& layers, Pass kept, Recompute recompute, const Tensor& d_y,
                                 const KeysAndValues& from_later,
                                 const Modulations& d_modulations) const {
  graph::Graph& graph = layers.graph();
  const Modulations by = kept.context.modulations;
  // Nothing reads the first of a tensor that is made again, so its memory was free long ago.
  // Only a gate's gradient needs the last layer's result.
  if (recompute == Recompute::full)
    kept =
        by.mlp.gate ? forward(layers, kept.x, kept.context) : begin(layers, kept.x, kept.context);

  Gradients gradients;
  Tensor d_h;
  Tensor d_q;
  KeysAndValues d_own = from_later;
  if (design_.heads > 0) {
    if (recompute == Recompute::selective) expand(layers, kept);
    const Tensor d_mlp =
        gate_backward(layers, kept.mlp_branch, by.mlp.gate, d_y, d_modulations.mlp.gate);
    const Tensor d_activated = layers.linear_backward(contract_, kept.activated, d_mlp);
    const Tensor d_expanded =
        layers.activate_backward(kept.expanded, d_activated, design_.activation, is_gated());
    // Here the MLP's largest tensors have gone, and its largest GEMMs are still to come.
    std::optional<ContextAttention> in_team;
    if (layers.teams().context.size > 1) {
      in_team.emplace(team_attention(layers, kept));
      for (const Chunk chunk : {kEarly, kLate}) in_team->prefetch(chunk);
    }
    d_h = layers.norm_backward(mlp_norm_, kept.h,
                               layers.linear_backward(expand_, kept.mlp_normed, d_expanded), d_y,
                               by.mlp, d_modulations.mlp);

    const Tensor d_attention = gate_backward(layers, kept.attention_branch, by.attention.gate, d_h,
                                             d_modulations.attention.gate);
    if (recompute != Recompute::full) layers.cast_again(kept.attended.output);
    const graph::Heads d_seen = attend_backward(layers, kept, d_attention, in_team);
    d_q = d_seen.q;
    d_own = {d_seen.k, d_seen.v};
    for (const auto part : kKeysThenValues) {
      if (kept.context.earlier.k) {
        gradients.earlier.*part = dense(graph, (d_own.*part).tokens(Positions(kept).earlier));
        d_own.*part = dense(graph, (d_own.*part).tokens(Positions(kept).own));
      }
      if (from_later.k) d_own.*part = affine(graph, d_own.*part, {.residual = from_later.*part});
    }
  }

  const Tensor d_merged = heads_backward(layers, kept, {d_q, d_own.k, d_own.v});
  if (recompute == Recompute::selective)
    kept.normed = layers.norm(attention_norm_, kept.x, by.attention);
  const Tensor d_normed = layers.linear_backward(qkv_, kept.normed, d_merged);
  layers.finish(qkv_.matrix);
  gradients.x = layers.norm_backward(attention_norm_, kept.x, d_normed, d_h, by.attention,
                                     d_modulations.attention);
  return gradients;
}

}  // namespace accelbench::models
