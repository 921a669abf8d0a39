#pragma once

#include "ops/attention.hpp"

namespace accelbench::sm90::decoder {

constexpr int kHiddenSize = 1024;
constexpr int kHeads = 8;
constexpr int kHeadSize = 256;
constexpr int kIntermediateSize = 4096;

/// A tile is tokens of one sample, and has a warp group in every block.
constexpr int kTileTokens = 64;
constexpr int kMostTiles = 2;

constexpr int kBlocks = 128;
/// The split-K of `out` and `down`.
constexpr int kSplits = 8;
/// A head's attention is in parts, a warp group to each: runs of the prefix's keys, then of the new
/// ones.
constexpr int kMostParts = kBlocks / kHeads;
constexpr int kNarrowPartKeys = 64;
constexpr int kWidePartKeys = 96;
constexpr int kNewPartKeys = 32;

enum Stage { kQkv, kAttention, kOut, kGateUp, kDown, kStages };

inline int64_t prefix_of(const ops::Attention& op) { return op.keys - op.queries; }
inline int64_t most_prefix_parts(const ops::Attention& op) {
  return kMostParts - ceil_div<int64_t>(op.queries, kNewPartKeys);
}

}  // namespace accelbench::sm90::decoder
