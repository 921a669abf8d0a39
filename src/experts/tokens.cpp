#include "experts/tokens.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "core/error.hpp"
#include "core/synthetic.hpp"

namespace accelbench::experts {
namespace {

enum Purpose : uint64_t { kExperts, kMasks, kWeights, kValues, kMagnitudes, kPurposes };

/// Uniform in [0, 1).
double fraction(uint64_t key, int64_t index) {
  return static_cast<double>(Synthetic{key}.word(index) >> 11) * 0x1p-53;
}

bool is_new(int value, std::vector<int>& seen) {
  if (std::ranges::find(seen, value) != seen.end()) return false;
  seen.push_back(value);
  return true;
}

void add_token(const Shape& shape, int source, std::span<const int16_t> experts, Traffic& traffic) {
  const auto carry = [&](int from, int to) {
    ++(from == to
           ? traffic.local
           : (shape.node_of(from) == shape.node_of(to) ? traffic.intranode : traffic.internode));
  };
  std::vector<int> ranks;
  std::vector<int> nodes;
  ++traffic.tokens;
  for (const int expert : experts) {
    if (expert < 0) continue;
    const int rank = shape.rank_of(expert);
    const int forwarder = shape.has_two_hops() ? shape.node_of(rank) * shape.ranks_per_node +
                                                     source % shape.ranks_per_node
                                               : source;
    ++traffic.selections;
    if (is_new(shape.node_of(rank), nodes)) {
      ++traffic.node_pairs;
      if (shape.has_two_hops()) carry(source, forwarder);
    }
    const bool is_new_rank = is_new(rank, ranks);
    if (is_new_rank) ++traffic.rank_pairs;
    if (is_new_rank || shape.format.by_expert) carry(forwarder, rank);
  }
}

}  // namespace

int Shape::tokens_of(int rank) const {
  if (!uneven || ranks == 1) return tokens;
  return static_cast<int>(int64_t{tokens} * (ranks - 1 - rank) / (ranks - 1));
}

int Shape::reachable_nodes() const {
  return routing == Routing::group_limited ? std::min(nodes(), 4) : nodes();
}

void Shape::validate() const {
  const auto require = [](bool holds, const std::string& problem) {
    if (!holds) throw UsageError(problem);
  };
  require(experts % ranks == 0,
          fmt::format("{} experts do not divide over {} ranks", experts, ranks));
  require(ranks % ranks_per_node == 0,
          fmt::format("{} ranks do not divide into nodes of {} (ranks_per_node)", ranks,
                      ranks_per_node));
  require(format.topk <= experts,
          fmt::format("topk ({}) cannot exceed experts ({})", format.topk, experts));
  const int reachable = reachable_nodes() * (experts / nodes());
  require(format.topk <= reachable, fmt::format("topk ({}) cannot exceed the {} experts of the {} "
                                                "nodes that group_limited routing allows",
                                                format.topk, reachable, reachable_nodes()));
  require(format.hidden % ops::kValuesPerScale == 0,
          fmt::format("hidden ({}) must be a multiple of {}", format.hidden, ops::kValuesPerScale));
  require(masked <= 1, fmt::format("masked is a share from 0 to 1, not {}", masked));
  // Kernels count rows, and pieces of rows, in 32 bits.
  constexpr int64_t kMostPieces = 1 << 30;
  const int64_t pieces = int64_t{ranks} * tokens * std::max(format.topk, format.hidden / 256);
  require(pieces <= kMostPieces,
          fmt::format("{} tokens of {} values from each of {} ranks cannot fit in any device",
                      tokens, format.hidden, ranks));
}

Tokens::Tokens(const Shape& shape, int epoch)
    : shape_(shape),
      epoch_(epoch),
      key_(Synthetic::named("ep.tokens", shape.seed).word(int64_t{shape.first_rank} << 32 | epoch)),
      values_key_(key_),
      experts_(index_of(shape.ranks, 0) * shape.format.topk) {
  const auto topk = static_cast<size_t>(shape.format.topk);
  for (int rank = 0; rank < shape.ranks; ++rank) {
    for (int token = 0; token < shape.tokens_of(rank); ++token)
      draw_experts(rank, token, std::span(experts_).subspan(index_of(rank, token) * topk, topk));
  }
}

Tokens Tokens::with_other_values() const {
  Tokens next = *this;
  ++next.epoch_;
  next.values_key_ = Synthetic{values_key_}.word(-2);
  return next;
}

uint64_t Tokens::key_of(uint64_t purpose, int rank, int token) const {
  return Synthetic{purpose >= kValues ? values_key_ : key_}.word(
      static_cast<int64_t>(index_of(rank, token) * kPurposes + purpose));
}

/// Draws come in the order of falling scores, so the first nodes met are those with the best score.
void Tokens::draw_experts(int rank, int token, std::span<int16_t> experts) const {
  const uint64_t key = key_of(kExperts, rank, token);
  std::vector<int> nodes;
  const auto is_reachable = [&](int expert) {
    if (shape_.reachable_nodes() == shape_.nodes()) return true;
    const int node = shape_.node_of(shape_.rank_of(expert));
    if (std::ranges::count(nodes, node) == 0 && std::ssize(nodes) < shape_.reachable_nodes())
      nodes.push_back(node);
    return std::ranges::count(nodes, node) > 0;
  };
  auto next = experts.begin();
  if (shape_.routing == Routing::one_hot) *next++ = 0;
  for (int64_t draw = 0; next != experts.end(); ++draw) {
    const double at = fraction(key, draw);
    const auto expert =
        static_cast<int16_t>((shape_.routing == Routing::skewed ? at * at : at) * shape_.experts);
    if (std::find(experts.begin(), next, expert) == next && is_reachable(expert)) *next++ = expert;
  }
  for (int slot = 0; shape_.masked > 0 && slot < std::ssize(experts); ++slot) {
    if (fraction(key_of(kMasks, rank, token), slot) < shape_.masked) experts[slot] = -1;
  }
}

std::span<const int16_t> Tokens::experts_of(int rank, int token) const {
  const auto topk = static_cast<size_t>(shape_.format.topk);
  return std::span(experts_).subspan(index_of(rank, token) * topk, topk);
}

float Tokens::weight(int rank, int token, int slot) const {
  return static_cast<float>(64 + Synthetic{key_of(kWeights, rank, token)}.bits(slot) % 192) / 256;
}

void Tokens::write_route(int rank, int token, std::byte* route) const {
  const int topk = shape_.format.topk;
  std::memset(route, 0, shape_.format.route_bytes());
  auto* header =
      new (route) ops::RouteHeader{.source = rank, .token = token, .epoch = epoch_, .expert = -1};
  std::ranges::copy(experts_of(rank, token), reinterpret_cast<int32_t*>(header + 1));
  for (int slot = 0; slot < topk; ++slot)
    reinterpret_cast<float*>(header + 1)[topk + slot] = weight(rank, token, slot);
}

int64_t Tokens::most_slots_between_ranks() const {
  int64_t most = 0;
  for (int source = 0; source < shape_.ranks; ++source) {
    std::vector<int64_t> to_rank(shape_.ranks);
    for (int token = 0; token < shape_.tokens_of(source); ++token) {
      for (const int expert : experts_of(source, token)) {
        if (expert >= 0) most = std::max(most, ++to_rank[shape_.rank_of(expert)]);
      }
    }
  }
  return most;
}

/// Random signs and mantissas over four binades, which differ from one scale's block to the next.
void Tokens::write_values(int rank, int token, uint16_t* values) const {
  constexpr uint64_t kEachValue = 0x0001000100010001;
  constexpr uint64_t kSignAndNineLowBits = 0x81FF;
  constexpr uint64_t kLowestExponent = 120;
  const Synthetic bits{key_of(kValues, rank, token)};
  const Synthetic magnitudes{key_of(kMagnitudes, rank, token)};
  for (int first = 0; first < shape_.format.hidden; first += ops::kValuesPerScale) {
    const uint64_t exponent = kLowestExponent + magnitudes.word(first) % 6;
    for (int column = first; column < first + ops::kValuesPerScale; column += 4) {
      const uint64_t four =
          (bits.word(column) & kSignAndNineLowBits * kEachValue) + (exponent << 7) * kEachValue;
      std::memcpy(values + column, &four, sizeof four);
    }
  }
}

void Tokens::write_input(int rank, int token, std::byte* input) const {
  if (!shape_.format.quantises()) return write_payload(rank, token, input);
  write_values(rank, token, reinterpret_cast<uint16_t*>(input));
}

void Tokens::write_payload(int rank, int token, std::byte* payload) const {
  if (!shape_.format.is_fp8())
    return write_values(rank, token, reinterpret_cast<uint16_t*>(payload));
  std::vector<uint16_t> values(shape_.format.hidden);
  write_values(rank, token, values.data());
  ops::quantise_payload(shape_.format, values.data(), payload);
}

Traffic::Traffic(const Tokens& of) {
  const Shape& shape = of.shape();
  for (int source = 0; source < shape.ranks; ++source) {
    for (int token = 0; token < shape.tokens_of(source); ++token)
      add_token(shape, source, of.experts_of(source, token), *this);
  }
  for (double* total :
       {&local, &intranode, &internode, &tokens, &selections, &rank_pairs, &node_pairs})
    *total /= shape.ranks;
}

}  // namespace accelbench::experts
