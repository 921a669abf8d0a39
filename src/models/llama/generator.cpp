#include "models/llama/generator.hpp"

#include <algorithm>
#include <numeric>

#include "graph/passes.hpp"
#include "models/rope.hpp"

namespace accelbench::llama {
namespace {

using graph::Kind;
using models::Tensor;

/// The blocks' matrices take the gains of their norms, so that no second copy of them is needed.
models::Weights::Format format_for_inference(const Model& model, DType precision,
                                             const models::Weight& weight) {
  models::Weights::Format format{weight.rows, weight.cols,
                                 precision == DType::fp8 && model.layout().fp8_use(weight).when ==
                                                                models::Fp8Use::When::always};
  for (const models::Block& block : model.blocks()) {
    if (!format.gain) format.gain = block.gain_before(weight);
  }
  return format;
}

models::WeightSource part_of(models::WeightSource source, const models::Team& team) {
  source.part = team.rank;
  return source;
}

std::vector<int32_t> shuffled_pages(int64_t count) {
  std::vector<int32_t> pages(count);
  std::iota(pages.begin(), pages.end(), 0);
  const Synthetic draws = Synthetic::named("pages");
  for (int64_t i = 1; i < count; ++i) std::swap(pages[i], pages[draws.word(i) % (i + 1)]);
  return pages;
}

/// A prefill takes whole prompts, in chunks of about this many tokens, which bounds its memory.
int64_t sequences_in_chunk(const Request& request) {
  constexpr int64_t kChunkTokens = 16384;
  const int64_t most = std::max<int64_t>(kChunkTokens / request.prompt, 1);
  return ceil_div(request.batch, ceil_div(request.batch, most));
}

}  // namespace

LoadedModel::LoadedModel(Device* device, const Config& config, DType model_precision,
                         models::WeightSource source, const models::Team& tensor_team)
    : model(config, 1, tensor_team.size),
      precision(model_precision),
      team(tensor_team),
      weights(device, model.layout(), precision == DType::fp8 ? DType::bf16 : precision,
              part_of(std::move(source), team),
              [this](const std::string& /*name*/, const models::Weight& weight) {
                return format_for_inference(model, precision, weight);
              }) {}

void place_with_probes(graph::Graph& graph, graph::Arena& memory, std::vector<Probe>& probes) {
  drop_dead_ops(graph);
  place(graph, memory.take(DType::byte, 1, plan_memory(graph).bytes).place);
  // Each storage's first reader after its last write, or else the node after that write.
  std::vector<size_t> nodes(graph.storages.size());
  std::vector<bool> is_read(nodes.size());
  std::vector<View> places(nodes.size());
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const graph::Node& node = graph.nodes[index];
    for (const bool writes : {false, true}) {
      for (size_t slot = 0; slot < node.tensors.size(); ++slot) {
        const int storage = node.tensors[slot].storage;
        if (storage < 0 || node.writes(slot) != writes || (!writes && is_read[storage])) continue;
        nodes[storage] = writes ? index + 1 : index;
        is_read[storage] = !writes;
        if (writes) places[storage] = node.tensors[slot].place;
      }
    }
  }
  for (Probe& probe : probes) {
    probe.node = nodes[probe.tensor.storage];
    probe.tensor.place = places[probe.tensor.storage];
  }
}

void run_with_probes(const graph::Executable& executable, graph::CollectiveStream& links,
                     Stream& stream, graph::Range nodes, std::span<const Probe> probes,
                     const std::function<void(const Probe&)>& look) {
  for (const Probe& probe : probes) {
    if (probe.node <= nodes.first || probe.node > nodes.end) continue;
    executable.enqueue(stream, {std::exchange(nodes.first, probe.node), probe.node});
    links.finish(stream);
    look(probe);
  }
  executable.enqueue(stream, nodes);
  links.finish(stream);
}

GenerationGraph::GenerationGraph(Device* device, const LoadedModel& loaded, const Request& request)
    : constants(device), memory(device), model_(loaded.model), request_(request) {
  constexpr int64_t kPage = ops::PagedKv::kPageTokens;
  const Config& config = loaded.config();
  const int64_t batch = request.batch;
  page_numbers_ = shuffled_pages(batch * request.pages_each());
  page_table_ = constants.take(DType::int32, batch, request.pages_each(), Kind::weight);
  rope = constants.take(DType::fp32, request.pages_each() * kPage, config.head_size, Kind::weight);
  cache = memory.take(loaded.weights.dtype(), 2 * request.layers * page_table_.elements(),
                      kPage * loaded.kv_cols());
  for (const auto& [name, cols] : {std::pair("prompts", request.prompt),
                                   {"lengths", 1},
                                   {"last", 1},
                                   {"generated", request.generate}})
    graph.name(name, 0, graph.tensor(DType::int32, batch, cols, Kind::state));

  models::Layers layers(graph, loaded.weights, loaded.team);
  graph.begin_stage("prefill");
  const Tensor ends = layers.tensor(batch, config.hidden_size);
  for (int64_t first = 0, most = sequences_in_chunk(request); first < batch; first += most) {
    const int64_t count = std::min(most, batch - first);
    const Tensor x = transform(layers, graph.named("prompts").rows_from(first, count), first,
                               {count, rope.rows_from(0, request.prompt)});
    copy(graph, x.tokens({request.prompt - 1, 1, request.prompt}), ends.rows_from(first, count));
  }
  sample(layers, ends, kPrefill);
  if (request.generate > 1) {
    graph.begin_stage("decode");
    sample(layers,
           transform(layers, graph.named("last"), 0,
                     {.samples = batch, .rope = rope, .lengths = graph.named("lengths")}),
           kDecode);
  }

  fuse_linear_layers(graph);
  graph::Graph folding = fold_constants(graph, constants);
  place_with_probes(graph, memory, probes);
  if (device == nullptr) return;

  const auto stream = device->create_stream();
  write_floats(*stream, rope.place, DType::fp32,
               models::rope_table(config.frequencies(), rope.rows));
  stream->write(page_table_.place, page_numbers_.data(), page_table_.bytes());
  run_once(*device, *stream, std::move(folding));
}

Tensor GenerationGraph::transform(models::Layers& layers, const Tensor& ids, int64_t first,
                                  models::Block::Context context) {
  const auto probe = [&](Probe::Kind kind, int64_t layer, const Tensor& tensor) {
    // A back end may run a lone token's layers as one kernel, so their results must outlast it.
    if (context.lengths && request_.batch == 1)
      graph.name(kind == Probe::Kind::queries ? "queries" : "hidden_state", layer, tensor);
    return probes.emplace_back(Probe{kind, layer, tensor, first, context.samples}).tensor;
  };
  Tensor x = probe(Probe::Kind::hidden_state, 0, model_.embed(layers, ids));
  for (int64_t layer = 0; layer < request_.layers; ++layer) {
    context.pages = {pool(layer, false), pool(layer, true),
                     page_table_.rows_from(first, context.samples)};
    const models::Block::Pass pass = model_.blocks()[layer].forward(layers, x, context);
    probe(Probe::Kind::queries, layer, pass.q);
    x = probe(Probe::Kind::hidden_state, layer + 1, pass.y);
  }
  return x;
}

void GenerationGraph::sample(models::Layers& layers, const Tensor& x, Stage stage) {
  const Tensor logits = model_.logits(layers, x);
  graph.name("logits", stage, logits);
  probes.push_back({Probe::Kind::logits, request_.layers, logits, 0, request_.batch});
  graph.add(ops::GreedySample{logits.dtype, request_.batch, logits.cols,
                              logits.rows / request_.batch, request_.prompt, request_.generate},
            {logits, graph.named("lengths"), graph.named("last"), graph.named("generated")});
}

Generator::Generator(Device& device, const LoadedModel& loaded, const Request& request,
                     Communicator* team)
    : loaded_(loaded),
      request_(request),
      plan_(&device, loaded, request),
      links_(device, team),
      executable_(compile(device, plan_.graph, &links_)),
      stream_(device.create_stream()) {
  for (auto& mark : marks_) mark = device.create_event();
  poison();
}

void Generator::tune(std::span<const int32_t> prompts) {
  using Operands = graph::Executable::Operands;
  const graph::Graph& graph = plan_.graph;
  // The steps are tuned half way through, on a cache that has no NaN.
  stream_->fill(plan_.cache.place, 0, plan_.cache.bytes());
  upload(prompts);
  for (const graph::Range stage : graph.stage_ranges()) {
    // So that every use of a kernel has real operands, and the ranks are connected.
    executable_->enqueue(*stream_, stage);
    links_.finish(*stream_);
    executable_->tune(*stream_, stage, Operands::all);
    links_.finish(*stream_);
    set_lengths(request_.prompt + request_.generate / 2);
  }
  // Ranks would replay their collectives unequal numbers of times.
  if (request_.generate > 1 && loaded_.team.size == 1) {
    // Enough that their weights do not stay in the cache.
    constexpr int64_t kTunedLayers = 8;
    const size_t first = graph.stage(GenerationGraph::kDecode).first;
    const auto end = std::ranges::find_if(plan_.probes, [&](const Probe& probe) {
      return probe.node > first && probe.layer == std::min(kTunedLayers, request_.layers);
    });
    // Twice, because each kernel's best depends on its neighbours'.
    for (int pass = 0; pass < 2; ++pass) executable_->tune_in_context(*stream_, {first, end->node});
  }
}

void Generator::set_lengths(int64_t length) const {
  const Tensor& lengths = plan_.graph.named("lengths");
  stream_->write(lengths.place, std::vector(request_.batch, static_cast<int32_t>(length)).data(),
                 lengths.bytes());
}

void Generator::upload(std::span<const int32_t> prompts) const {
  const Tensor& ids = plan_.graph.named("prompts");
  stream_->write(ids.place, prompts.data(), ids.bytes());
  set_lengths(request_.prompt);
}

std::vector<int32_t> Generator::generate(std::span<const int32_t> prompts, double delay) {
  upload(prompts);
  stream_->record(*marks_[0]);
  executable_->run(*stream_, GenerationGraph::kPrefill);
  stream_->record(*marks_[1]);
  if (delay > 0) stream_->pause(delay);
  for (int64_t step = 1; step < request_.generate; ++step)
    executable_->run(*stream_, GenerationGraph::kDecode);
  stream_->record(*marks_[2]);
  links_.finish(*stream_);
  return generated();
}

std::vector<double> Generator::stage_seconds() const {
  return {marks_[1]->seconds_since(*marks_[0]), marks_[2]->seconds_since(*marks_[1])};
}

void Generator::poison() const {
  plan_.memory.fill(*stream_, kPoisonByte);
  stream_->synchronize();
}

void Generator::watch(Stage stage, const std::function<void(const Probe&)>& look) {
  run_with_probes(*executable_, links_, *stream_, plan_.graph.stage(stage), plan_.probes, look);
}

void Generator::feed(std::span<const int32_t> tokens) const {
  const Tensor& last = plan_.graph.named("last");
  stream_->write(last.place, tokens.data(), last.bytes());
}

std::vector<int32_t> Generator::generated() const {
  const Tensor& ids = plan_.graph.named("generated");
  std::vector<int32_t> tokens(ids.elements());
  stream_->read(tokens.data(), ids.place, ids.bytes());
  return tokens;
}

}  // namespace accelbench::llama
