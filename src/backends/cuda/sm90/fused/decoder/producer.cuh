#pragma once

// A block's share of a layer's matrices, and the producer's thread, which loads them with TMA.

#include "backends/cuda/sm90/fused/decoder/workspace.cuh"

namespace accelbench::sm90::decoder {

constexpr int kPanelSlices = kSwizzleBytes / kMmaKBytes;

/// Enough for `gate_up` and `down` together. The other matrices take their places in turn.
constexpr int kMatrixBytes = 192 * 1024;

/// Pieces are numbered through a layer.
template <int kMatrix>
constexpr int kFirstPiece =
    kFirstPiece<kMatrix - 1> + share_of(static_cast<Matrix>(kMatrix - 1), 0).pieces;
template <>
inline constexpr int kFirstPiece<0> = 0;
constexpr int kPieces = kFirstPiece<kMatrices>;

/// The more that DRAM has to do, the longer activations take. But `qkv` has little time, as it
/// takes the place of `gate_up`.
template <Matrix kMatrix>
constexpr int kInFlight = kMatrix == kQkvWeights ? 2 : 1;

/// The address of `tile_memory()`, which the kernel checks. As a constant, it spares the registers
/// of some two hundred descriptors.
constexpr uint32_t kFirstPlace = 2 * kTileAlignment;

/// Where a block's share of a matrix lies in shared memory.
template <int kPartKeys, Matrix kMatrix>
struct Place {
  static constexpr Share kShare = share_of(kMatrix, kPartKeys);
  static constexpr bool kIsCache = is_cache(kMatrix);
  static constexpr int kBytes = kShare.rows * kShare.panels * kSwizzleBytes;
  static constexpr int kPieceBytes = kBytes / kShare.pieces;
  // [qkv | keys | ... | values | out], and then [gate_up | down].
  static constexpr int kStart = kMatrix == kKeys          ? 64 * 1024
                                : kMatrix == kValues      ? 160 * 1024 - kBytes
                                : kMatrix == kOutWeights  ? 160 * 1024
                                : kMatrix == kDownWeights ? 128 * 1024
                                                          : 0;
  static constexpr int kEnd = kStart + kBytes;
  static_assert(kEnd <= kMatrixBytes);

  /// Of the KV cache.
  __device__ static SharedTile<Bf16, kShare.rows> panel(int index) {
    return SharedTile<Bf16, kShare.rows>{kFirstPlace + kStart}[index];
  }

  /// Of a slice of K. Each group of rows of weights has all its panels together.
  __device__ static uint64_t descriptor(int slice) {
    const int offset = slice % kPanelSlices * kMmaKBytes;
    if constexpr (kIsCache) return descriptor_of(panel(slice / kPanelSlices), offset);
    return descriptor_of(SharedTile<Bf16, kGroupRows>{kFirstPlace + kStart}[slice / kPanelSlices],
                         offset, kShare.panels * kTileAlignment);
  }
};

struct Barriers {
  Barrier loaded[kPieces];
  /// A stage has finished with its pieces.
  Barrier done[kStages];
  /// This block's share of the next layer's activations is blank.
  Barrier blanked;

  __device__ void init(int tiles) {
    for (Barrier& barrier : loaded) barrier.init(1);
    for (Barrier& barrier : done) barrier.init(tiles * kWarpsPerGroup);
    blanked.init(1);
  }

  /// The earlier pieces had come before these were asked for.
  template <Matrix kMatrix>
  __device__ void wait_for_loaded(int layer) {
#pragma unroll
    for (int i = 1; i <= kInFlight<kMatrix>; ++i)
      loaded[kFirstPiece<kMatrix + 1> - i].wait(layer % 2);
  }
};

/// What this block does in each stage.
struct Role {
  /// The remainder tells the compiler the range, which makes every division below a shift.
  __device__ static int block() { return static_cast<int>(blockIdx.y % kBlocks); }

  /// Projecting takes a slice of a head and the slice that rotates with it. The last blocks do it,
  /// since the very last have no attention.
  static constexpr int kSlicePairs = kHeadSize / kSliceColumns / 2;
  static constexpr int kFirstProjector = kBlocks - (kHeads + 2) * kSlicePairs;
  __device__ static bool projects() { return block() >= kFirstProjector; }
  __device__ static int projected_head() { return (block() - kFirstProjector) / kSlicePairs; }
  __device__ static int projected_slice() { return block() % kSlicePairs; }

  __device__ static int head() { return block() % kHeads; }
  __device__ static int part() { return block() / kHeads; }
  __device__ static bool attends(const Problem& p) { return part() < p.parts; }
  /// The last part overlaps the one before. The new keys' blocks load it too, and write over it.
  __device__ static int first_key(const Problem& p) {
    return min(part() * p.part_keys, p.prefix - p.part_keys);
  }
  /// Of two samples a block attends for one, so that its warp groups share their keys. They take a
  /// head each, and otherwise a tile each.
  __device__ static int attended_sample(const Problem& p) {
    return p.attention.batch > 1 ? block() % 2 : 0;
  }
  __device__ static int attended_tile(const Problem& p, int group) {
    return p.attention.batch > 1 ? attended_sample(p) : group;
  }
  __device__ static int attended_head(const Problem& p, int group) {
    return p.attention.batch > 1 ? head() / 2 * 2 + group : head();
  }

  // For `out` and `down`.
  static constexpr int kSplitFeatures = kHiddenSize * kSplits / kBlocks;
  __device__ static int split() { return block() % kSplits; }
  template <int kSlices>
  __device__ static const Slice* split_of(const Slice (&all)[kSlices]) {
    return all + split() * (kSlices / kSplits);
  }
  __device__ static int first_split_feature() { return block() / kSplits * kSplitFeatures; }

  static constexpr int kHiddenFeatures = kIntermediateSize / kBlocks;
};

template <Design kDesign>
class Producer {
 public:
  __device__ Producer(const Problem& p, Barriers& barriers) : p_(p), barriers_(barriers) {}

  /// Each wait is for the stage that last used the next piece's place.
  __device__ void run() const {
#pragma unroll 1
    for (int layer = 0; layer < p_.layer_count; ++layer) {
      const auto after = [&](Stage stage, int of_layer) {
        if (of_layer >= 0) barriers_.done[stage].wait(of_layer % 2);
      };
      for (const CUtensorMap& map : p_.layers[layer].maps) prefetch_map(map);
      after(kGateUp, layer - 1);
      load<kQkvWeights>(layer, Role::projects());
      if (layer == 0) pdl_wait();
      load<kKeys>(layer, Role::attends(p_));
      after(kDown, layer - 1);
      load<kValues>(layer, Role::attends(p_));
      load<kOutWeights>(layer);
      load<kGateUpWeights, 0, kEarly>(layer);
      after(kQkv, layer);
      load<kGateUpWeights, kEarly, kEarly + 4>(layer);
      after(kAttention, layer);
      load<kGateUpWeights, kEarly + 4>(layer);
      load<kDownWeights, 0, 2>(layer);
      after(kOut, layer);
      load<kDownWeights, 2>(layer);
    }
  }

 private:
  template <Matrix kMatrix>
  using Of = Place<kDesign.part_keys, kMatrix>;

  /// The last pieces of `gate_up` come first, if they fit between the keys and the values.
  static constexpr int kEarly =
      (Of<kValues>::kStart - Of<kKeys>::kEnd) / Of<kGateUpWeights>::kPieceBytes;
  static_assert(kEarly == 0 || Of<kValues>::kStart == Of<kGateUpWeights>::kEnd);
  static_assert(Of<kKeys>::kEnd <= Of<kValues>::kStart);

  template <Matrix kMatrix>
  __device__ int4 coordinates(int piece) const {
    constexpr Share kShare = Of<kMatrix>::kShare;
    if constexpr (Of<kMatrix>::kIsCache) {
      const int first_row = Role::attended_sample(p_) * static_cast<int>(p_.attention.kv_rows());
      return {0, first_row + Role::first_key(p_), piece * kShare.panels / kShare.pieces, 0};
    }
    const int row = piece * kShare.rows / kShare.pieces;
    if constexpr (kMatrix == kOutWeights || kMatrix == kDownWeights)
      return {0, 0, Role::split() * kShare.panels,
              (Role::first_split_feature() + row) / kGroupRows};
    // Two runs of rows: partners in RoPE, or gates and their up projections.
    constexpr int kRun = kShare.rows / 2;
    const int first = kMatrix == kQkvWeights
                          ? Role::projected_head() * kHeadSize + Role::projected_slice() * kRun
                          : Role::block() * kRun;
    const int distance = kMatrix == kQkvWeights ? kHeadSize / 2 : kIntermediateSize;
    return {0, 0, 0, (first + row / kRun * distance + row % kRun) / kGroupRows};
  }

  /// A piece that is not wanted still passes its barrier, so that all keep the layer's parity.
  template <Matrix kMatrix, int kFrom = 0, int kTo = Of<kMatrix>::kShare.pieces>
  __device__ void load(int layer, bool wanted = true) const {
    using Own = Of<kMatrix>;
    constexpr int kCount = Own::kShare.pieces;
    constexpr CachePolicy kPolicy = Own::kIsCache ? CachePolicy::normal : CachePolicy::evict_first;
#pragma unroll 1
    for (int turn = kFrom; turn < kTo; ++turn) {
      const int number = kFirstPiece<kMatrix> + turn;
      if (const int earlier = layer * kPieces + number - kInFlight<kMatrix>; earlier >= 0)
        barriers_.loaded[earlier % kPieces].wait(earlier / kPieces % 2);
      const int piece = kMatrix == kGateUpWeights ? (turn + kCount - kEarly) % kCount : turn;
      Barrier& loaded = barriers_.loaded[number];
      loaded.arrive_and_expect(wanted ? Own::kPieceBytes : 0);
      if (wanted)
        tma_load(SharedTile<Bf16, kGroupRows>{kFirstPlace + Own::kStart + piece * Own::kPieceBytes},
                 p_.layers[layer].maps[kMatrix], loaded, coordinates<kMatrix>(piece), kPolicy);
    }
  }

  const Problem& p_;
  Barriers& barriers_;
};

}  // namespace accelbench::sm90::decoder
