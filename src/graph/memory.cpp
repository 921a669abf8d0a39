#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <stdexcept>

#include "graph/passes.hpp"

namespace accelbench::graph {
namespace {

using Storage = Graph::Storage;

/// A Linear op adds to its residual in place if nothing reads that later, which keeps the residual
/// stream in the cache. Returns the storage whose memory each one has.
std::vector<int> share_residuals(Graph& graph) {
  using ops::Linear;
  std::vector<int> owners(graph.storages.size());
  std::iota(owners.begin(), owners.end(), 0);
  for (size_t index = graph.nodes.size(); index-- > 0;) {
    const Node& node = graph.nodes[index];
    if (node.as<Linear>() == nullptr) continue;
    const Tensor& residual = node.tensors[Linear::kResidual];
    const Tensor& y = node.tensors[Linear::kY];
    if (residual.storage < 0 || y.storage < 0 ||
        residual.storage == node.tensors[Linear::kX].storage)
      continue;
    const Storage& given_up = graph.storages[residual.storage];
    Storage& owner = graph.storages[owners[y.storage]];
    const bool is_free =
        owner.life.first == index &&
        (owner.previous < 0 || graph.storages[owner.previous].life.end <= given_up.life.first);
    const bool coincide = residual.rows == y.rows && residual.place == y.place && !y.strides &&
                          given_up.bytes == owner.bytes;
    if (!is_free || !coincide || given_up.lasts || given_up.life.end != index + 1) continue;
    owners[residual.storage] = owners[y.storage];
    owner.life.first = given_up.life.first;
  }
  return owners;
}

/// Returns the end of their memory.
int64_t pack_lasting(std::vector<Storage>& storages) {
  int64_t end = 0;
  for (Storage& storage : storages) {
    if (!storage.lasts) continue;
    if (storage.previous < 0) {
      storage.offset = std::exchange(end, end + storage.bytes);
      continue;
    }
    const Storage& previous = storages[storage.previous];
    if (previous.life.end > storage.life.first || previous.bytes < storage.bytes) {
      throw std::invalid_argument(
          fmt::format("node {} makes a tensor that cannot take the place of the last of its name",
                      storage.life.first));
    }
    storage.offset = previous.offset;
  }
  return end;
}

/// Each goes into the lowest gap above `base` that is free all its life. The longest lived go
/// first: a backward pass frees in reverse, so what it needs stacks up without holes. Returns the
/// end of their memory.
int64_t pack_temporaries(std::span<Storage*> waiting, int64_t base, size_t short_life) {
  std::ranges::sort(waiting);
  std::ranges::stable_sort(waiting, std::greater{}, [&](const Storage* each) {
    return std::pair(std::max(each->life.end - each->life.first, short_life), each->bytes);
  });
  int64_t end = base;
  std::vector<const Storage*> placed;  // by offset
  for (Storage* next : waiting) {
    next->offset = base;
    for (const Storage* other : placed) {
      if (other->offset >= next->offset + next->bytes) break;
      if (other->life.first < next->life.end && next->life.first < other->life.end)
        next->offset = std::max(next->offset, other->offset + other->bytes);
    }
    placed.insert(std::ranges::upper_bound(placed, next->offset, {}, &Storage::offset), next);
    end = std::max(end, next->offset + next->bytes);
  }
  return end;
}

int64_t communication_when_fullest(const Graph& graph, const std::vector<Storage*>& temporaries) {
  std::vector<bool> travels(graph.storages.size());
  for (const Node& node : graph.nodes) {
    for (const Tensor& tensor : node.tensors) {
      if (tensor.storage >= 0 && std::holds_alternative<Collective>(node.work))
        travels[tensor.storage] = true;
    }
  }
  // At each node, how many more bytes are in use than at the one before: of others, and of those.
  std::vector<std::array<int64_t, 2>> changes(graph.nodes.size() + 1);
  for (const Storage* storage : temporaries) {
    const int which = travels[storage - graph.storages.data()] ? 1 : 0;
    changes[storage->life.first][which] += storage->bytes;
    changes[storage->life.end][which] -= storage->bytes;
  }
  std::array<int64_t, 2> now{};
  std::array<int64_t, 2> fullest{};
  for (const auto& change : changes) {
    now = {now[0] + change[0], now[1] + change[1]};
    if (now[0] + now[1] > fullest[0] + fullest[1]) fullest = now;
  }
  return fullest[1];
}

}  // namespace

void drop_dead_ops(Graph& graph) {
  std::vector<bool> used_later(graph.storages.size());
  const auto is_wanted = [&](const Tensor& tensor) {
    return tensor && (tensor.storage < 0 || graph.storages[tensor.storage].lasts ||
                      used_later[tensor.storage]);
  };
  const auto drop_unread_layouts = [&]<typename Cast>(Cast* cast, Node& node) {
    if (cast == nullptr) return;
    cast->plain = is_wanted(node.tensors[Cast::kY]);
    cast->transposed = is_wanted(node.tensors[Cast::kTransposed]);
    if (!cast->plain) node.tensors[Cast::kY] = {};
    if (!cast->transposed) node.tensors[Cast::kTransposed] = {};
  };
  const auto keep = [&](Node& node) {
    drop_unread_layouts(node.as<ops::CastFp8>(), node);
    drop_unread_layouts(node.as<ops::CastActivation>(), node);
    for (size_t slot = 0; slot < node.tensors.size(); ++slot) {
      if (node.writes(slot) && is_wanted(node.tensors[slot])) return true;
    }
    // Other ranks wait for a collective.
    return node.op() == nullptr;
  };

  std::vector<Node> kept;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (!keep(*node)) continue;
    for (const Tensor& tensor : node->tensors) {
      if (tensor.storage >= 0) used_later[tensor.storage] = true;
    }
    kept.push_back(std::move(*node));
  }
  std::ranges::reverse(kept);
  graph.nodes = std::move(kept);
}

MemoryPlan plan_memory(Graph& graph, size_t short_life) {
  graph.find_lifetimes();
  const std::vector<int> owners = share_residuals(graph);
  std::vector<Storage*> temporaries;
  for (int index = 0; index < std::ssize(owners); ++index) {
    Storage& storage = graph.storages[index];
    if (!storage.lasts && storage.life.end > 0 && owners[index] == index)
      temporaries.push_back(&storage);
  }
  MemoryPlan plan{pack_lasting(graph.storages), communication_when_fullest(graph, temporaries)};

  // Where no temporary is alive, the plan starts afresh. So equal layers get equal places.
  std::ranges::sort(temporaries, {}, [](const Storage* each) { return each->life.first; });
  int64_t base = plan.bytes;
  size_t stage = 0;
  for (auto first = temporaries.begin(); first != temporaries.end();) {
    while (stage < graph.nodes[(*first)->life.first].stage) {
      if (graph.stages[++stage].may_start_early) base = plan.bytes;
    }
    auto end = first;
    for (size_t until = (*first)->life.end; end != temporaries.end() && (*end)->life.first < until;)
      until = std::max(until, (*end++)->life.end);
    plan.bytes = std::max(plan.bytes, pack_temporaries({first, end}, base, short_life));
    first = end;
  }
  for (size_t index = 0; index < owners.size(); ++index)
    graph.storages[index].offset = graph.storages[owners[index]].offset;
  return plan;
}

void place(Graph& graph, View buffer) {
  graph.change_tensors([&](Tensor& tensor) {
    tensor.place = buffer.at(graph.storages[tensor.storage].offset + tensor.place.offset);
  });
}

}  // namespace accelbench::graph
