#include "graph/head_start.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "core/error.hpp"
#include "core/statistics.hpp"
#include "device/autotuner.hpp"

namespace accelbench::graph {
namespace {

bool must_follow(const Node& later, const Node& earlier) {
  for (size_t a = 0; a < later.tensors.size(); ++a) {
    for (size_t b = 0; b < earlier.tensors.size(); ++b) {
      if ((later.writes(a) || earlier.writes(b)) && later.tensors[a].overlaps(earlier.tensors[b]))
        return true;
    }
  }
  return false;
}

}  // namespace

SideBySide::Part::Part(std::unique_ptr<Device> given, const Graph& graph,
                       const std::vector<Range>& stages)
    : device(std::move(given)),
      executable(*device, graph, stages),
      finished(device->create_event()),
      stream(device->create_stream()) {}

SideBySide::SideBySide(const Graph& graph, size_t stage, DeviceParts parts)
    : earlier_(graph.stage(stage - 1)),
      layers_(layers_of(graph, earlier_, graph.stage(stage))),
      begun_(parts.most->create_event()),
      ready_(layers_.size()),
      most_(std::move(parts.most), graph, {earlier_}),
      spare_(std::move(parts.spare), graph, layer_ranges()) {
  for (auto& event : ready_) event = most_.device->create_event();
}

std::vector<SideBySide::Layer> SideBySide::layers_of(const Graph& graph, Range earlier,
                                                     Range later) {
  std::vector<Layer> layers{{{later.first, later.first}, earlier.first}};
  for (size_t node = later.first; node < later.end; ++node) {
    size_t needs = earlier.end;
    while (needs > layers.back().needs && !must_follow(graph.nodes[node], graph.nodes[needs - 1]))
      --needs;
    if (needs > layers.back().needs && layers.back().needs > earlier.first) {
      // A kernel may prefetch while the one before it runs, so the wait comes before that.
      size_t first = node - 1;
      // A norm stays with the layer that it begins.
      if (first > later.first && graph.nodes[first - 1].as<ops::RmsNorm>() != nullptr) --first;
      layers.back().nodes.end = first;
      layers.push_back({{first}});
    }
    layers.back().needs = needs;
    layers.back().nodes.end = node + 1;
    // What needs the whole of the earlier stage gains nothing.
    if (needs < earlier.end) continue;
    layers.pop_back();
    break;
  }
  return layers;
}

std::vector<Range> SideBySide::layer_ranges() const {
  std::vector<Range> ranges(layers_.size());
  std::ranges::transform(layers_, ranges.begin(), &Layer::nodes);
  return ranges;
}

size_t SideBySide::tune(Stream& stream) {
  if (layers_.empty()) return 0;
  stream.synchronize();
  for (Part* part : {&most_, &spare_}) {
    part->executable.tune(*part->stream, {earlier_.first, end_of(layers())},
                          Executable::Operands::all);
    part->stream->synchronize();
  }
  // The parts slow each other, so they are timed side by side.
  std::vector<double> fitting(3);
  for (double& count : fitting) count = static_cast<double>(layers_in_time(stream));
  return static_cast<size_t>(median(fitting));
}

size_t SideBySide::layers_in_time(Stream& stream) const {
  std::vector<std::unique_ptr<Event>> ends(layers());
  for (auto& end : ends) end = spare_.device->create_event();
  enqueue(stream, layers(), [&](size_t layer) { spare_.stream->record(*ends[layer]); });
  stream.synchronize();
  // A layer too many costs as much as ten too few, and the power cap slows the spare cores more.
  constexpr double kMargin = 0.97;
  const double deadline = kMargin * most_.finished->seconds_since(*begun_);
  return std::ranges::count_if(
      ends, [&](const auto& end) { return end->seconds_since(*begun_) <= deadline; });
}

void SideBySide::enqueue(Stream& stream, size_t layers,
                         const std::function<void(size_t)>& after_layer) const {
  stream.record(*begun_);
  most_.stream->wait_event(*begun_);
  size_t done = earlier_.first;
  for (size_t layer = 0; layer < layers; ++layer) {
    most_.executable.enqueue(*most_.stream, {done, layers_[layer].needs});
    done = layers_[layer].needs;
    most_.stream->record(*ready_[layer]);
    spare_.stream->wait_event(*ready_[layer]);
    spare_.executable.run(*spare_.stream, layer);
    if (after_layer) after_layer(layer);
  }
  most_.executable.enqueue(*most_.stream, {done, earlier_.end});
  for (const Part* part : {&most_, &spare_}) {
    part->stream->record(*part->finished);
    stream.wait_event(*part->finished);
  }
}

void HeadStart::capture(Stream& stream) {
  Executable::capture(stream);
  try {
    both_ = std::make_unique<SideBySide>(graph_, stage_, device_.compiler()->divide());
  } catch (const Unsupported&) {
    return;
  }
  layers_ = both_->tune(stream);
  if (layers_ == 0) return both_.reset();
  rest_ = launches_for({both_->end_of(layers_), graph_.stage(stage_).end});
  auto earlier = stream.capture([&] { both_->enqueue(stream, layers_); });
  auto later = stream.capture([&] { enqueue_among(rest_, stream, graph_.all()); });
  const auto replay = [&](size_t variant, int64_t /*call*/) {
    stream.replay(variant == 0 ? *earlier : *captured_[stage_ - 1]);
    stream.replay(variant == 0 ? *later : *captured_[stage_]);
  };
  // It wins a near tie: under a power cap, the cores that it takes cost the earlier stage less.
  if (fastest_variant(device_, stream, 2, replay) == 0) {
    captured_[stage_ - 1].swap(earlier);
    captured_[stage_].swap(later);
    return;
  }
  earlier.reset();
  both_.reset();
}

void HeadStart::enqueue(Stream& stream, Range nodes, const Watcher& watcher) const {
  if (!both_ || nodes.first != graph_.stage(stage_).first)
    return Executable::enqueue(stream, nodes, watcher);
  run(stream, stage_ - 1);
  enqueue_among(rest_, stream, nodes, watcher);
}

Fields HeadStart::implementation() const {
  Fields chosen = Executable::implementation();
  if (!both_) return chosen;
  const std::string& earlier = graph_.stages[stage_ - 1].name;
  chosen.merge(both_->of_most());
  chosen.set(fmt::format("{}_layers_beside_{}", graph_.stages[stage_].name, earlier),
             static_cast<int64_t>(layers_));
  for (const auto& [name, kernel] : both_->of_spare()) {
    // The spare cores are not meant to have the whole card's fusions.
    if (name == "kernel_path" || to_text(kernel).starts_with("not fused")) continue;
    chosen.set(fmt::format("{} beside the {}", name, earlier), kernel);
  }
  return chosen;
}

}  // namespace accelbench::graph
