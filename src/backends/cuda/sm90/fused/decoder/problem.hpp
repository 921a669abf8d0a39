#pragma once

// Decoder layers of Gemma 300M, the size of Pi0's expert, for one or two short runs of tokens.
// decoder.cu has the design.

#include <cuda.h>
#include <vector_types.h>

#include "backends/cuda/sm90/fused/decoder/sizes.hpp"
#include "backends/gpu/runtime/api.hpp"
#include "ops/activate.hpp"
#include "ops/attention.hpp"

namespace accelbench::sm90::decoder {

/// What TMA loads, in the order of use.
enum Matrix { kQkvWeights, kKeys, kValues, kOutWeights, kGateUpWeights, kDownWeights, kMatrices };

constexpr int kPanelColumns = 64;
/// The swizzle repeats after so many rows.
constexpr int kGroupRows = 8;

/// A block's share of a matrix, which comes in so many pieces. Those of weights are whole rows,
/// which DRAM serves best, and those of the KV cache are whole panels.
struct Share {
  int rows;
  int panels;
  int pieces;
};

constexpr bool is_cache(Matrix matrix) { return matrix == kKeys || matrix == kValues; }

constexpr Share share_of(Matrix matrix, int part_keys) {
  if (is_cache(matrix)) return {part_keys, 4, 2};
  if (matrix == kQkvWeights) return {32, 16, 4};
  if (matrix == kGateUpWeights) return {64, 16, 8};
  return matrix == kOutWeights ? Share{64, 4, 2} : Share{64, 8, 4};
}

/// The vectors of bf16 that adapt one half of a layer: attention, or the MLP.
struct Adaptation {
  /// The norm's gain, less one.
  const std::byte* scale;
  /// Of the GEMM after the norm.
  const std::byte* bias;
  /// Of the branch, before it joins the residual.
  const std::byte* gate;
};

struct Layer {
  CUtensorMap maps[kMatrices];
  /// The first new token's row of the KV cache.
  std::byte* keys;
  std::byte* values;
  Adaptation attention;
  Adaptation mlp;
};

/// Sixteen columns of every token, as the threads of a warp group hold them for an MMA. A
/// thread's slot is pairs of bf16: its upper and lower row of the first eight columns, then of the
/// others. Four fp32 values are eight columns.
constexpr int kSlots = 128;
constexpr int kSliceColumns = 16;
using Slice = uint4[kSlots];

/// What a norm and the GEMM after it read. The residual's owners do the norm's arithmetic, since
/// any in the GEMM holds up its MMAs.
struct NormInput {
  static constexpr int kSlices = kHiddenSize / kSliceColumns;
  /// With an adaptive norm's gain.
  Slice values[kSlices];
  /// A word for each slice: two rows' sums of squares, in bf16. The threads that share those rows
  /// have a quarter of the words each.
  Slice squares[kSlices / 16];
};

/// Of one tile in one layer. They are blank until written, which is how a reader knows.
struct Activations {
  NormInput x;
  Slice heads[kHeads + 2][kHeadSize / kSliceColumns];
  Slice attention_output[kHeads * kHeadSize / kSliceColumns];
  NormInput mlp_input;
  Slice intermediate[kIntermediateSize / kSliceColumns];
};

/// Partial results, which are too many to blank. The lowest bit of a slot changes with each use.
struct Parts {
  /// Four slots share their rows.
  uint2 lses[kHeads][kMostParts][kSlots / 4];
  Slice values[kHeads][kHeadSize / kSliceColumns][kMostParts];
  /// Of `out` and `down` in turn.
  Slice sums[kHiddenSize / 8][kSplits];
};

/// How blocks pass results on. Every bit is set before the first launch.
struct Workspace {
  /// In turn: one being blanked, this layer's, and the last one's.
  static constexpr int kTurns = 3;
  Activations activations[kTurns][kMostTiles];
  Parts parts[kMostTiles];
  /// Each block's count of the layers of all launches, less one, modulo `2 * kTurns`.
  int32_t last_layer[kBlocks];
};

struct Tile {
  int tokens;
  /// The last thread that has a token.
  int last_slot;
  // Of its first token: in `x` and `y`, among its sample's queries, and among the cache's new rows.
  int row;
  int query;
  int cache_row;
};

struct Problem {
  ops::Attention attention;
  bool adaptive;
  int tile_count;
  Tile tiles[kMostTiles];
  int prefix;
  int part_keys;
  int prefix_parts;
  int parts;
  float epsilon;
  float scale;  // to base 2
  ops::SigmoidForm activation;

  int layer_count;
  const Layer* layers;
  const float2* rope_table;
  const std::byte* x;
  std::byte* y;
  Workspace* workspace;
  /// The workspace's, which lie further into it than an instruction's offset reaches.
  Parts* parts_of_tiles;
};

void enqueue(const Problem& problem, const gpu::Queue& queue);

}  // namespace accelbench::sm90::decoder
