// The kernels that reach other ranks' memory: scattering and gathering rows, and the barrier.
// A warp moves a piece of a row at a time; its first lanes each look up one slot of the route, and
// tell the rest. Blocks are persistent. In the low-latency mode, dispatch and combine are one
// launch each: every block of the scatter finds the layout for itself, and both kernels pass the
// barrier.

#include <algorithm>
#include <type_traits>

#include "backends/gpu/packet.cuh"
#include "backends/gpu/peer_barrier.cuh"
#include "backends/gpu/route_tile.cuh"

namespace accelbench::gpu {
namespace {

using Values = Packet<Bf16>;

/// On one multiprocessor, in one block or several.
constexpr int kMoveThreads = RouteTile::kMostThreads;
constexpr int kPacketBytes = sizeof(uint4);
constexpr int kWarpBytes = kWarpSize * kPacketBytes;

struct MoveProblem : Routing {
  const int32_t* first_rows;
  std::byte* moved;
  Divisor pieces_per_row;
  int64_t input_stride;
  int payload_bytes;
  int sent_bytes;
  ops::PeerBarrier barrier;

  __device__ bool has_slot() const { return lane() < hop.format.topk; }
  /// Of this lane's slot.
  __device__ ops::RowPlace own_place(int row) const {
    return has_slot() ? place(row, lane()) : ops::RowPlace{-1, 0};
  }
  /// Null if it is no place.
  __device__ std::byte* row_at(std::byte* const* targets, ops::RowPlace place,
                               int64_t row_bytes) const {
    if (place.target < 0) return nullptr;
    return targets[place.target] +
           (place.row + (hop.uses_first_rows() ? first_rows[place.target] : 0)) * row_bytes;
  }
};

/// Tables for every possible peer add 0.5 µs to a launch, so the kernels for few rows have less.
constexpr int kFewPeers = 16;

template <int kPeers>
struct Peers {
  PeerTable<kPeers> targets;
  PeerTable<kPeers> signal_buffers;
};

/// A warp's pieces. Neighbouring ones go to different blocks, so that a few rows reach all of them.
class OwnPieces {
 public:
  __device__ explicit OwnPieces(const MoveProblem& p)
      : per_row_(p.pieces_per_row),
        end_(p.rows() * per_row_.value()),
        piece_(static_cast<int>(threadIdx.x / kWarpSize * gridDim.x + blockIdx.x)) {}

  __device__ bool exists() const { return piece_ < end_; }
  __device__ int row() const { return per_row_.quotient(piece_); }
  __device__ int index() const { return per_row_.remainder(piece_); }
  __device__ bool ends_row() const { return index() == per_row_.value() - 1; }
  __device__ void advance() { piece_ += static_cast<int>(gridDim.x * (blockDim.x / kWarpSize)); }

 private:
  const Divisor& per_row_;
  int end_;
  int piece_;
};

template <typename Byte>
__device__ Byte* of_slot(Byte* own, int slot) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<Byte*>(shuffle(reinterpret_cast<uintptr_t>(own), slot));
}

/// Naming the words keeps them in registers: clang leaves what is only ever copied whole in memory.
__device__ uint4 load_words(const std::byte* from) {
  const uint4 words = *reinterpret_cast<const uint4*>(from);
  return make_uint4(words.x, words.y, words.z, words.w);
}

/// A piece of a row that is copied as it is.
class CopiedPiece {
 public:
  static constexpr int kPackets = 4;
  static int per_row(const ops::RowFormat& format) {
    return ceil_div(format.payload_bytes(), kPackets * kWarpBytes);
  }

  __device__ explicit CopiedPiece(const MoveProblem& p) : end_(p.payload_bytes) {}

  __device__ void load(const std::byte* row, int piece) {
    first_ = piece * kPackets * kWarpBytes + lane() * kPacketBytes;
    for_packets([&](int i, int at) { packets_[i] = load_words(row + at); });
  }
  __device__ const CopiedPiece& ready() const { return *this; }

  __device__ void write(std::byte* row) const {
    for_packets([&](int i, int at) { *reinterpret_cast<uint4*>(row + at) = packets_[i]; });
  }

 private:
  template <typename Use>
  __device__ void for_packets(Use use) const {
#pragma unroll
    for (int i = 0; i < kPackets; ++i) {
      if (const int at = first_ + i * kWarpBytes; at < end_) use(i, at);
    }
  }

  int first_ = 0;
  int end_;
  uint4 packets_[kPackets] = {};
};

/// A piece of a bf16 row, as fp8. Its scales are collected in its first lanes, to leave together.
class QuantisedPiece {
 public:
  static constexpr int kPackets = 2;
  static int per_row(const ops::RowFormat& format) {
    return ceil_div(format.hidden, kPackets * kWarpBytes);
  }

  __device__ explicit QuantisedPiece(const MoveProblem& p)
      : hidden_(p.hop.format.hidden), payload_bytes_(p.payload_bytes) {}

  __device__ void load(const std::byte* row, int piece) {
    piece_ = piece;
#pragma unroll
    for (int i = 0; i < 2 * kPackets; ++i) {
      values_[i / 2][i % 2] =
          has(i / 2) ? reinterpret_cast<const Values*>(row + 2 * column_of(i / 2))[i % 2]
                     : Values{};
    }
  }

  /// Apart from `load`, so that other work can hide the loads' latency.
  __device__ const QuantisedPiece& ready() {
#pragma unroll
    for (int i = 0; i < kPackets; ++i) {
      const auto value = [&](int j) { return values_[i][j / Values::kSize][j % Values::kSize]; };
      float amax = 0;
#pragma unroll
      for (int j = 0; j < kPacketBytes; ++j) amax = fmaxf(amax, fabsf(value(j)));
#pragma unroll
      for (int lanes = 1; lanes < kLanesPerScale; lanes *= 2)
        amax = fmaxf(amax, shuffle_xor(amax, lanes));
      const auto rule = ops::BlockScale::of(amax);
      packets_[i] = Packet<Fp8>::of([&](int j) { return value(j) * rule.factor; });
      const float scale =
          shuffle(has(i) ? rule.scale : 0, lane() % kScalesPerPacket * kLanesPerScale);
      if (lane() / kScalesPerPacket == i) scale_ = scale;
    }
    const int at =
        hidden_ + (piece_ * kPackets * kScalesPerPacket + lane()) * static_cast<int>(sizeof(float));
    scale_at_ = lane() < kPackets * kScalesPerPacket && at < payload_bytes_ ? at : -1;
    return *this;
  }

  __device__ void write(std::byte* row) const {
#pragma unroll
    for (int i = 0; i < kPackets; ++i) {
      if (has(i)) *reinterpret_cast<Packet<Fp8>*>(row + column_of(i)) = packets_[i];
    }
    if (scale_at_ >= 0) *reinterpret_cast<float*>(row + scale_at_) = scale_;
  }

 private:
  static constexpr int kLanesPerScale = ops::kValuesPerScale / kPacketBytes;
  static constexpr int kScalesPerPacket = kWarpSize / kLanesPerScale;

  __device__ int column_of(int packet) const {
    return (piece_ * kPackets + packet) * kWarpBytes + lane() * kPacketBytes;
  }
  __device__ bool has(int packet) const { return column_of(packet) < hidden_; }

  int hidden_;
  int payload_bytes_;
  int piece_ = 0;
  Values values_[kPackets][2] = {};
  Packet<Fp8> packets_[kPackets] = {};
  float scale_ = 0;
  int scale_at_ = -1;
};

/// Where the places come from: an earlier kernel.
struct GivenLayout {
  static constexpr int kPeers = ops::kMostPeers;

  __device__ explicit GivenLayout(const MoveProblem& /*p*/) {}
  __device__ void find() const {}
  __device__ static ops::RowPlace own_place(const MoveProblem& p, const OwnPieces& own,
                                            int /*expert*/) {
    return p.own_place(own.row());
  }
};

/// Or this block, for one tile of rows that are sent by expert. It keeps them for the gather.
struct OwnLayout {
  static constexpr int kPeers = kFewPeers;
  RouteTile tile;

  __device__ explicit OwnLayout(const MoveProblem& p) : tile(p, 0) {}
  __device__ void find() const {
    tile.mark();
    tile.find_starts(nullptr, 1);
  }
  __device__ ops::RowPlace own_place(const MoveProblem& p, const OwnPieces& own, int expert) const {
    const ops::RowPlace place = tile.place_of(p.bin_of(expert), own.row());
    if (p.has_slot() && own.index() == 0) p.place(own.row(), lane()) = place;
    return place;
  }
};

template <typename Piece, typename Layout>
__global__ void __launch_bounds__(kMoveThreads)
    scatter_rows(GRID_CONSTANT MoveProblem p, GRID_CONSTANT Peers<Layout::kPeers> peers) {
  const Layout layout(p);
  const GridBarrier barrier{p.barrier, peers.signal_buffers.of};
  barrier.follow_previous_kernel();
  const ops::RowFormat& format = p.hop.format;
  OwnPieces own(p);
  Piece piece(p);
  const auto load = [&] {
    if (own.exists()) piece.load(p.moved + own.row() * p.input_stride, own.index());
  };
  load();
  layout.find();
  for (; own.exists(); own.advance(), load()) {
    // The route leaves with the last piece.
    const int route_at = p.payload_bytes + lane() * kPacketBytes;
    const bool has_route = own.ends_row() && route_at < p.sent_bytes;
    uint4 route{};
    if (has_route) route = load_words(p.route_of(own.row()) + lane() * kPacketBytes);
    const int own_expert = p.has_slot() ? p.route(own.row()).expert(lane()) : -1;
    std::byte* own_target =
        p.row_at(peers.targets.of, layout.own_place(p, own, own_expert), p.sent_bytes);
    const Piece& ready = piece.ready();
    for (int slot = 0; slot < format.topk; ++slot) {
      std::byte* to = of_slot(own_target, slot);
      if (to == nullptr) continue;
      ready.write(to);
      const int expert = shuffle(own_expert, slot);
      if (format.by_expert && lane() == 0) route.w = expert;
      if (has_route) *reinterpret_cast<uint4*>(to + route_at) = route;
    }
  }
  barrier.after_work(p.counts);
}

/// The expert outputs of one row, one in each of a warp's first lanes.
struct Sources {
  const std::byte* own_row;
  float own_weight;
  int count;

  /// The same without the slots that have no place.
  __device__ Sources packed() const {
    Sources rest{nullptr, 0, 0};
    for (int slot = 0; slot < count; ++slot) {
      const std::byte* row = of_slot(own_row, slot);
      const float weight = shuffle(own_weight, slot);
      if (row == nullptr) continue;
      if (lane() == rest.count) rest = {row, weight, rest.count};
      ++rest.count;
    }
    return rest;
  }

  /// Stores `kPackets` sums for each lane, from the offset `at` on. Each has so many loads in
  /// flight that a thread has eight.
  template <int kPackets>
  __device__ void add_up(std::byte* sums_row, int at, int row_bytes) const {
    constexpr int kAtOnce = 8 / kPackets;
    float sums[Values::kSize] = {};
    int first = 0;
    do {
      Values outputs[kPackets][kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const std::byte* from = of_slot(own_row, first + i);
#pragma unroll
        for (int packet = 0; packet < kPackets; ++packet) {
          const int offset = at + packet * kWarpBytes;
          const uint4 words =
              offset < row_bytes && from != nullptr ? load_once(from + offset) : uint4{};
          outputs[packet][i] = {{words.x, words.y, words.z, words.w}};
        }
      }
#pragma unroll
      for (int packet = 0; packet < kPackets; ++packet) {
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i) {
          const float weight = shuffle(own_weight, first + i);
#pragma unroll
          for (int j = 0; j < Values::kSize; ++j)
            sums[j] = weight * outputs[packet][i][j] + (kPackets > 1 && i == 0 ? 0 : sums[j]);
        }
        if (const int offset = at + packet * kWarpBytes;
            offset < row_bytes && first + kAtOnce >= count)
          *reinterpret_cast<Values*>(sums_row + offset) =
              Values::of([&](int j) { return sums[j]; });
      }
      first += kAtOnce;
    } while (kPackets == 1 && first < count);
  }
};

/// A piece is `kPackets` for each lane, which share one look-up of the places.
template <int kPackets, int kPeers>
__global__ void __launch_bounds__(kMoveThreads)
    gather_rows(GRID_CONSTANT MoveProblem p, GRID_CONSTANT Peers<kPeers> peers) {
  const GridBarrier barrier{p.barrier, peers.signal_buffers.of};
  barrier.follow_previous_kernel();
  const ops::RowFormat& format = p.hop.format;
  const int row_bytes = format.bf16_bytes();
  OwnPieces own(p);
  // A piece ahead, since its loads cannot start without it.
  ops::RowPlace next_place{};
  const auto look_up = [&] {
    if (own.exists()) next_place = p.own_place(own.row());
  };
  look_up();
  barrier.before_work();
  while (own.exists()) {
    const int row = own.row();
    const int at = own.index() * kPackets * kWarpBytes + lane() * kPacketBytes;
    Sources sources{p.row_at(peers.targets.of, next_place, row_bytes),
                    format.by_expert && p.has_slot() ? p.route(row).weight(lane()) : 1,
                    format.topk};
    own.advance();
    look_up();
    std::byte* sums = p.moved + int64_t{row} * row_bytes;
    const auto add_up = [&]<int kAtOnce>(std::integral_constant<int, kAtOnce>) {
#pragma unroll 1
      for (int packet = 0; packet < kPackets; packet += kAtOnce)
        sources.add_up<kAtOnce>(sums, at + packet * kWarpBytes, row_bytes);
    };
    if constexpr (kPackets > 1) {
      if (!format.by_expert) sources = sources.packed();
      if (sources.count <= 2) {
        add_up(std::integral_constant<int, 4>{});
        continue;
      }
      if (sources.count <= 4) {
        add_up(std::integral_constant<int, 2>{});
        continue;
      }
    }
    add_up(std::integral_constant<int, 1>{});
  }
}

/// Under a limit on the multiprocessors, each has one block, which keeps others off it. Otherwise
/// blocks are small, so that a few rows leave room for the kernels of ranks that share the device.
template <typename Op, int kPeers>
void launch_mover(const Op& op, const Call& call, void (*kernel)(MoveProblem, Peers<kPeers>),
                  int pieces_per_row, int shared_bytes = 0) {
  using Slot = ops::ScatterRows;
  constexpr int kSmallBlocks = 4;
  const ops::Hop& hop = op.hop;
  const int all = call.queue.multiprocessors;
  const bool is_limited = hop.multiprocessors > 0;
  const int threads = is_limited ? kMoveThreads : kMoveThreads / kSmallBlocks;
  const int wanted = ceil_div(hop.rows * pieces_per_row, all * threads / kWarpSize);
  const int blocks =
      is_limited ? std::min(hop.multiprocessors, all) : all * std::clamp(wanted, 1, kSmallBlocks);
  const MoveProblem problem{{hop, call},
                            call.operand<int32_t>(Slot::kFirstRows),
                            call.operands[Slot::kRows],
                            Divisor(pieces_per_row),
                            hop.input_stride(),
                            hop.format.payload_bytes(),
                            hop.format.bytes(),
                            op.barrier};
  const auto peers = call.operands.subspan(Slot::kFirstTarget);
  launch_with_shared(call.queue, kernel, blocks, threads, shared_bytes, problem,
                     {PeerTable<kPeers>::from(peers.first(hop.targets())),
                      PeerTable<kPeers>::from(peers.subspan(hop.targets()))});
}

template <typename Piece>
void enqueue_scatter(const ops::ScatterRows& op, const Call& call) {
  const ops::Hop& hop = op.hop;
  const int pieces = Piece::per_row(hop.format);
  if (hop.format.by_expert && hop.rows <= RouteTile::kRows && hop.targets() <= kFewPeers)
    return launch_mover(op, call, scatter_rows<Piece, OwnLayout>, pieces,
                        RouteTile::shared_bytes(hop));
  if (hop.format.by_expert) enqueue(ops::RouteRows{hop}, call);
  launch_mover(op, call, scatter_rows<Piece, GivenLayout>, pieces);
}

using AllPeers = PeerTable<ops::kMostPeers>;

/// One block, so that waiting never keeps another rank's work off the device.
__global__ void peer_barrier(ops::PeerBarrier op, const int32_t* counts,
                             GRID_CONSTANT AllPeers buffers) {
  // Its successor would hold the device's multiprocessors for as long as this waits.
  pdl_wait();
  op.run(BlockTeam{}, counts, buffers.of);
}

}  // namespace

int64_t workspace_bytes(const ops::ScatterRows& op, int multiprocessors) {
  return op.hop.format.by_expert ? workspace_bytes(ops::RouteRows{op.hop}, multiprocessors) : 0;
}

void enqueue(const ops::ScatterRows& op, const Call& call) {
  if (op.hop.format.quantises()) return enqueue_scatter<QuantisedPiece>(op, call);
  enqueue_scatter<CopiedPiece>(op, call);
}

void enqueue(const ops::GatherRows& op, const Call& call) {
  const int warps =
      (op.hop.multiprocessors > 0 ? op.hop.multiprocessors : call.queue.multiprocessors) *
      kMoveThreads / kWarpSize;
  const int packets = ceil_div(op.hop.format.bf16_bytes(), kWarpBytes);
  // Long pieces only if each warp still gets one.
  if (op.hop.rows * ceil_div(packets, 4) >= warps || op.hop.targets() > kFewPeers)
    return launch_mover(op, call, gather_rows<4, ops::kMostPeers>, ceil_div(packets, 4));
  launch_mover(op, call, gather_rows<1, kFewPeers>, packets);
}

void enqueue(const ops::PeerBarrier& op, const Call& call) {
  launch(call.queue, peer_barrier, 1, ops::kMostPeers, op,
         call.operand<int32_t>(ops::PeerBarrier::kCounts),
         AllPeers::from(call.operands.subspan(ops::PeerBarrier::kFirstBuffer)));
}

}  // namespace accelbench::gpu
