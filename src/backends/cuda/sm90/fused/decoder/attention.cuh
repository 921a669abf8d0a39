#pragma once

#include "backends/cuda/sm90/attention/softmax.cuh"
#include "backends/cuda/sm90/fused/decoder/gemm.cuh"

namespace accelbench::sm90::decoder {

constexpr int kHeadSlices = kHeadSize / kSliceColumns;

/// One head's queries of one tile, against one part of the keys.
template <Design kDesign>
class AttentionPart {
  static constexpr int kTiles = kDesign.tiles;
  static constexpr int kPartKeys = kDesign.part_keys;
  using Keys = Place<kPartKeys, kKeys>;
  using Values = Place<kPartKeys, kValues>;

 public:
  __device__ AttentionPart(const Problem& p, Group group, int own_tile)
      : p_(p),
        group_(group),
        own_tile_(own_tile),
        tile_(kTiles == 1 ? 0 : Role::attended_tile(p, own_tile)),
        head_(kTiles == 1 ? Role::head() : Role::attended_head(p, own_tile)),
        slot_(group.thread(), p.tiles[tile_]),
        first_new_key_((Role::part() - p.prefix_parts) * kNewPartKeys) {
    const Tile& tile = p.tiles[tile_];
    skipped_ = first_new_key_ < 0 ? Role::part() * kPartKeys - Role::first_key(p) : 0;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const int query = tile.query + min(upper_row_of(slot_.own) + 8 * row, tile.tokens - 1);
      const int new_keys = static_cast<int>(p.attention.visible_keys(query)) - p.prefix;
      visible_[row] = first_new_key_ < 0 ? kPartKeys : min(new_keys - first_new_key_, kNewPartKeys);
    }
  }

  __device__ bool has_new_keys() const { return first_new_key_ >= 0; }

  /// The helper's share. Of two tiles' warp groups, one takes the keys and the other the values.
  __device__ void load_new_keys(const Activations* of_tiles) const {
    if (!Role::projects()) wait_for_slot(new_slot(of_tiles, 0, 0));
    uint4 slots[2 * kEach];
    gather(true, slots,
           [&](int i) -> const uint4& { return new_slot(of_tiles, i / kEach, i % kEach); });
    store_new(0, slots);
    store_new(1, slots + kEach);
    Group::announce(Group::kNewKeysStored);
  }

  /// `of_tiles` is every tile's.
  __device__ void run(const Activations* of_tiles, Tag tag) const {
    Gemm<kDesign, kKeys> scores;
    const auto query = [&](int slice) -> const uint4& {
      return of_tiles[tile_].heads[head_][slice][slot_.read_from];
    };
    // Blocks that did not project come long before the queries, and would crowd out those that do.
    if (!Role::projects()) wait_for_slot(query(0));
    uint4 queries[kHeadSlices];
    if (kTiles == 1 || !has_new_keys()) {
      gather(slot_.has_token(), queries, query);
    } else {
      uint4 slots[kEach + kHeadSlices];
      gather(true, slots, [&](int i) -> const uint4& {
        return i < kEach ? new_slot(of_tiles, own_tile_, i) : query(i - kEach);
      });
#pragma unroll
      for (int i = 0; i < kHeadSlices; ++i) queries[i] = slots[kEach + i];
      store_new(own_tile_, slots);
    }
    if (has_new_keys()) Group::await(Group::kNewKeysStored);
    scores.compute(queries);
    OnlineSoftmax softmax;
    softmax.exponentiate(scores.result, skipped_, visible_, p_.scale);
    softmax.finish();
    publish_if(slot_.has_token() && slot_.own % 4 == 0,
               p_.parts_of_tiles[tile_].lses[head_][Role::part()][slot_.own / 4],
               tag.on(uint2{__float_as_uint(softmax.lse(0)), __float_as_uint(softmax.lse(1))}));
    RegisterTile<kPartKeys> probabilities;
    probabilities.round(scores.result, softmax.inverse_sum(0), softmax.inverse_sum(1));
    multiply_values(probabilities, tag);
  }

 private:
  static constexpr int kPanels = kHeadSlices / kPanelSlices;
  using Output = Accumulator<kPanelSlices * kSliceColumns>;

  /// Of the new keys or values, a warp takes sixteen tokens by half of the columns.
  static constexpr int kEach = kHeadSlices / 2;
  static constexpr int kPartSlots = 2 * kWarpSize;
  __device__ int first_new_slice() const { return slot_.own / kPartSlots * kEach; }

  __device__ const uint4& new_slot(const Activations* of_tiles, int is_value, int index) const {
    const int tile = kTiles == 1 ? 0 : Role::attended_tile(p_, first_new_key_ / kTileTokens);
    const int slot =
        min(first_new_key_ % kTileTokens * 2 + slot_.own % kPartSlots, p_.tiles[tile].last_slot);
    return of_tiles[tile].heads[kHeads + is_value][first_new_slice() + index][slot];
  }

  /// As TMA would.
  __device__ void store_new(int is_value, const uint4* slots) const {
    const auto first =
        (is_value == 0 ? Keys::panel(0) : Values::panel(0))[first_new_slice() / kPanelSlices];
#pragma unroll
    for (int i = 0; i < kEach; ++i)
      first[i / kPanelSlices].store_fragment(slot_.own % kPartSlots / kWarpSize * 16,
                                             i % kPanelSlices, slots[i]);
    ptx::fence_proxy_async(ptx::space_shared);
  }

  /// Each panel leaves while the next is multiplied.
  __device__ void multiply_values(const RegisterTile<kPartKeys>& probabilities, Tag tag) const {
    static_assert(kPanels == 4);
    Output o[kPanels];
    wgmma_fence();
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      mma_ab(o[panel], probabilities, Values::panel(panel), false);
      wgmma_commit();
    }
    wgmma_wait<3>();
    publish_panel(0, o[0], tag);
    wgmma_wait<2>();
    publish_panel(1, o[1], tag);
    wgmma_wait<1>();
    publish_panel(2, o[2], tag);
    wgmma_wait<0>();
    publish_panel(3, o[3], tag);
  }

  __device__ void publish_panel(int panel, Output& o, Tag tag) const {
    o.pin();
#pragma unroll
    for (int i = 0; i < kPanelSlices; ++i) {
      uint4 slot = o.fragment(i);
      // The tag takes the first value's last bit, so that value is rounded to one bit fewer.
      slot.x = __byte_perm(__float_as_uint(o[8 * i]) + 0x10000, slot.x, 0x7632);
      Slice(&parts)[kMostParts] = p_.parts_of_tiles[tile_].values[head_][panel * kPanelSlices + i];
      publish_if(slot_.has_token(), parts[Role::part()][slot_.own], tag.on(slot));
    }
    group_.keep_order();
  }

  const Problem& p_;
  Group group_;
  int own_tile_;
  int tile_;
  int head_;
  ThreadSlot slot_;
  /// Negative for a part of the prefix.
  int first_new_key_;
  int skipped_;
  int visible_[2];
};

/// Merges the parts of one slice of one head, by their LSEs.
__device__ inline void merge_parts(const Problem& p, ThreadSlot thread, const Parts& of_tile,
                                   Activations& activations, Tag tag) {
  if (!thread.has_token()) return;
  const int slice = Role::part();
  const uint2* own_lses = &of_tile.lses[Role::head()][0][thread.own / 4];
  const uint4* own_values = &of_tile.values[Role::head()][slice][0][thread.own];
  uint2 lses[kMostParts];
  uint4 values[kMostParts];
  const uint32_t nothing = __float_as_uint(-INFINITY);
#pragma unroll
  for (int part = 0; part < kMostParts; ++part) {
    lses[part] = tag.on(uint2{nothing, nothing});
    values[part] = tag.on(uint4{});
  }
  const auto ask_for_values = [&](uint32_t parts) {
    read_some(parts, values, [&](int part) -> const uint4& { return own_values[part * kSlots]; });
  };
  // A part's few LSEs leave first, and tell when its values are worth asking for.
  uint32_t unbegun = (1U << p.parts) - 1;
  uint32_t unasked = unbegun;
  until([&] {
    read_some(unbegun, lses, [&](int part) -> const uint2& { return own_lses[part * kSlots / 4]; });
    ask_for_values(unasked & ~unbegun);
    unasked = (unasked & unbegun) | tag.missing(values);
    unbegun = tag.missing(lses);
    return unbegun == 0;
  });
  ask_for_values(unasked);
  float weights[2][kMostParts];
  float factors[2];
#pragma unroll
  for (int row = 0; row < 2; ++row) {
#pragma unroll
    for (int part = 0; part < kMostParts; ++part)
      weights[row][part] = __uint_as_float(row == 0 ? tag.off(lses[part]).x : lses[part].y);
    merge_weights(weights[row], factors[row]);
  }

  until([&] {
    const uint32_t missing = tag.missing(values);
    if (missing != 0) ask_for_values(missing);
    return missing == 0;
  });
  Accumulator<kSliceColumns> sums;
#pragma unroll
  for (int part = 0; part < kMostParts; ++part) {
#pragma unroll
    for (int i = 0; i < 8; ++i)
      sums[i] += weights[sums.row_of(i)][part] * bf16_of(tag.off(values[part]), i);
  }
  publish_if(true, activations.attention_output[Role::head() * kHeadSlices + slice][thread.own],
             sums.fragment(0, factors[0], factors[1]));
}

}  // namespace accelbench::sm90::decoder
