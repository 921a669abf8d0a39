#include <atomic>
#include <cstring>
#include <thread>

#include "backends/cpu/kernels.hpp"
#include "os/clock.hpp"

namespace accelbench::cpu {
namespace {

using ops::Hop;
using ops::RouteView;
using ops::RowPlace;

/// What routing, scattering and gathering all read.
class Routed {
  using Op = ops::ScatterRows;

 public:
  Routed(const Hop& hop, const Addresses& at) : hop_(hop), at_(at) {}

  int rows() const {
    return hop_.forwards ? *reinterpret_cast<const int32_t*>(at_[Op::kRowCount]) : hop_.rows;
  }
  const std::byte* route_bytes(int row) const {
    return at_[Op::kRoutes] + row * hop_.route_stride();
  }
  RouteView route(int row) const { return {route_bytes(row), hop_.format.topk}; }
  RowPlace& place(int64_t row, int slot) const {
    return reinterpret_cast<RowPlace*>(at_[Op::kPlaces])[row * hop_.format.topk + slot];
  }

  /// Null if the slot has no place.
  std::byte* target_row(int row, int slot, int64_t row_bytes) const {
    const RowPlace to = place(row, slot);
    if (to.target < 0) return nullptr;
    const int32_t first = hop_.uses_first_rows()
                              ? reinterpret_cast<const int32_t*>(at_[Op::kFirstRows])[to.target]
                              : 0;
    return at_[Op::kFirstTarget + to.target] + (first + to.row) * row_bytes;
  }

 private:
  const Hop& hop_;
  const Addresses& at_;
};

void route_rows(const Hop& hop, const Addresses& at) {
  const Routed routed(hop, at);
  auto* counts = reinterpret_cast<int32_t*>(at[ops::RouteRows::kCounts]);
  std::fill_n(counts, hop.bins(), 0);
  std::vector<int> last_row(hop.bins(), -1);
  for (int row = 0; row < routed.rows(); ++row) {
    for (int slot = 0; slot < hop.format.topk; ++slot) {
      const int bin = hop.bin_of(routed.route(row).expert(slot));
      const bool is_new = bin >= 0 && std::exchange(last_row[bin], row) != row;
      routed.place(row, slot) = is_new ? RowPlace{bin, counts[bin]++} : RowPlace{-1, 0};
    }
  }

  std::vector<int32_t> starts(hop.bins());
  for (int bin = 0; bin < hop.bins(); ++bin)
    starts[bin] = bin % hop.bins_per_group() == 0 ? 0 : starts[bin - 1] + counts[bin - 1];
  for (RowPlace* place = &routed.place(0, 0); place != &routed.place(routed.rows(), 0); ++place) {
    if (place->target >= 0)
      *place = hop.place_of(place->target, starts[place->target] + place->row);
  }
}

void scatter_rows(const Hop& hop, const Addresses& at) {
  const Routed routed(hop, at);
  const ops::RowFormat& format = hop.format;
#pragma omp parallel for schedule(static) if (routed.rows() > 64)
  for (int row = 0; row < routed.rows(); ++row) {
    const std::byte* payload = at[ops::ScatterRows::kRows] + row * hop.input_stride();
    std::vector<std::byte> quantised(format.quantises() ? format.payload_bytes() : 0);
    if (format.quantises()) {
      ops::quantise_payload(format, reinterpret_cast<const uint16_t*>(payload), quantised.data());
      payload = quantised.data();
    }
    for (int slot = 0; slot < format.topk; ++slot) {
      std::byte* to = routed.target_row(row, slot, format.bytes());
      if (to == nullptr) continue;
      std::memcpy(to, payload, format.payload_bytes());
      to += format.payload_bytes();
      std::memcpy(to, routed.route_bytes(row), format.bytes() - format.payload_bytes());
      if (format.by_expert)
        reinterpret_cast<ops::RouteHeader*>(to)->expert = routed.route(row).expert(slot);
    }
  }
}

void gather_rows(const Hop& hop, const Addresses& at) {
  const Routed routed(hop, at);
  const int hidden = hop.format.hidden;
#pragma omp parallel for schedule(static) if (routed.rows() > 64)
  for (int row = 0; row < routed.rows(); ++row) {
    std::vector<float> sums(hidden);
    for (int slot = 0; slot < hop.format.topk; ++slot) {
      const auto* output =
          reinterpret_cast<const uint16_t*>(routed.target_row(row, slot, hop.format.bf16_bytes()));
      if (output == nullptr) continue;
      const float weight = hop.format.by_expert ? routed.route(row).weight(slot) : 1;
      for (int column = 0; column < hidden; ++column)
        sums[column] += weight * from_bf16(output[column]);
    }
    std::ranges::transform(
        sums, reinterpret_cast<uint16_t*>(at[ops::ScatterRows::kRows]) + int64_t{row} * hidden,
        to_bf16);
  }
}

/// The team of a barrier, where that is one thread.
struct LoneThread {
  static int first() { return 0; }
  static int size() { return 1; }
  static void synchronise() {}
  static void publish(uint64_t& flag, uint64_t value) {
    std::atomic_ref(flag).store(value, std::memory_order_release);
  }
  static uint64_t read(uint64_t& flag) {
    return std::atomic_ref(flag).load(std::memory_order_acquire);
  }
  static bool claim(uint64_t& word, uint64_t value) {
    uint64_t zero = 0;
    return std::atomic_ref(word).compare_exchange_strong(zero, value);
  }
  static void relax() { std::this_thread::yield(); }
  static double seconds() { return host_seconds(); }
};

template <typename Op>
void pass_barrier(const Op& op, const Addresses& at) {
  if (!op.barrier.exists()) return;
  op.barrier.run(LoneThread{}, reinterpret_cast<const int32_t*>(at[ops::ScatterRows::kCounts]),
                 &at[ops::ScatterRows::kFirstTarget + op.hop.targets()]);
}

}  // namespace

Routine routine_for(const ops::RouteRows& op) {
  return {{{"kernel", "native"}}, [op](const Addresses& at) { route_rows(op.hop, at); }};
}

Routine routine_for(const ops::ScatterRows& op) {
  return {{{"kernel", "native"}}, [op](const Addresses& at) {
            if (op.hop.format.by_expert) route_rows(op.hop, at);
            scatter_rows(op.hop, at);
            pass_barrier(op, at);
          }};
}

Routine routine_for(const ops::GatherRows& op) {
  return {{{"kernel", "native"}}, [op](const Addresses& at) {
            pass_barrier(op, at);
            gather_rows(op.hop, at);
          }};
}

Routine routine_for(const ops::PeerBarrier& op) {
  return {{{"kernel", "native"}}, [op](const Addresses& at) {
            op.run(LoneThread{}, reinterpret_cast<const int32_t*>(at[ops::PeerBarrier::kCounts]),
                   &at[ops::PeerBarrier::kFirstBuffer]);
          }};
}

}  // namespace accelbench::cpu
