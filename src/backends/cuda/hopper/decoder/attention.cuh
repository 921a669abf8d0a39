#pragma once

#include "backends/cuda/hopper/decoder/product.cuh"
#include "backends/cuda/hopper/softmax.cuh"

namespace accelbench::hopper::decoder {

constexpr int kHeadSlices = kHeadSize / kSliceColumns;

/// One head's queries against one tile of keys.
class AttentionPart {
 public:
  __device__ AttentionPart(const Problem& p, Seat seat)
      : p_(p), seat_(seat), token_tile_(Role::part() - p.prefix_parts) {
    skipped_ = token_tile_ < 0 ? Role::part() * kPrefixTile - Role::first_key(p) : 0;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const int query = min(upper_row_of(seat.own) + 8 * row, p.tokens - 1);
      const int new_keys = static_cast<int>(p.attention.visible_keys(query)) - p.prefix;
      visible_[row] =
          token_tile_ < 0 ? kPrefixTile : min(new_keys - token_tile_ * kTokenTile, kTokenTile);
    }
  }

  __device__ void run(const Letters& letters, Tag tag) const {
    Product<kKeys, kPrefixTile, kHeadSlices> scores;
    scores.compute(letters.heads[Role::head()], seat_, [&] {
      if (token_tile_ >= 0) place_new_keys_and_values(letters);
    });
    RunningSoftmax softmax;
    softmax.weigh(scores.sums, skipped_, visible_, p_.scale);
    softmax.finish();
    post_if(
        seat_.has_token(), p_.mail->parts.log_sums[Role::head()][Role::part()][seat_.own],
        tag.on(uint2{__float_as_uint(softmax.log_sum(0)), __float_as_uint(softmax.log_sum(1))}));
    const float factors[2] = {softmax.inverse_sum(0), softmax.inverse_sum(1)};
    uint32_t weights[kPrefixTile / 4];
#pragma unroll
    for (int i = 0; i < kPrefixTile / 4; ++i)
      weights[i] = gpu::pack_bf16(scores.sums[2 * i] * factors[i % 2],
                                  scores.sums[2 * i + 1] * factors[i % 2]);
    weigh_values(weights, tag);
  }

 private:
  static constexpr int kPanels = kHeadSize * sizeof(Bf16) / kTileRowBytes;
  static constexpr int kPanelSlices = kHeadSlices / kPanels;
  static constexpr int kPanelBytes = kPrefixTile * kTileRowBytes;

  /// A warp takes sixteen tokens by half of the columns, and swizzles them as a copy would.
  __device__ void place_new_keys_and_values(const Letters& letters) const {
    constexpr int kEach = kHeadSlices / 2;
    constexpr int kTileSlots = 2 * kWarpSize;
    const int first_slice = seat_.own / kTileSlots * kEach;
    const int slot = min(token_tile_ * kTileSlots + seat_.own % kTileSlots, p_.last_slot);
    uint4 slots[2 * kEach];
    until([&] {
#pragma unroll
      for (int i = 0; i < 2 * kEach; ++i)
        slots[i] = read(letters.heads[kHeads + i / kEach][first_slice + i % kEach][slot]);
      bool any_blank = false;
#pragma unroll
      for (const uint4& words : slots) any_blank |= words.x == kBlank;
      return !any_blank;
    });
    __syncwarp();
    const int row = seat_.own % kTileSlots / kWarpSize * 16 + seat_.own % 16;
    const uint32_t start = first_slice / kPanelSlices * kPanelBytes + row * kTileRowBytes;
#pragma unroll
    for (int i = 0; i < 2 * kEach; ++i) {
      const int packet = (i % kPanelSlices * 2 + seat_.own % kWarpSize / 16) ^ row % 8;
      const uint32_t panel =
          place_of(i < kEach ? kKeys : kValues, i % kEach / kPanelSlices * kPanelBytes);
      store_matrices(start + panel + packet * sizeof(uint4), slots[i]);
    }
    expose_to_copy_engine();
    synchronise_first<kWarpGroupSize>();
  }

  /// Each panel leaves while the next is multiplied.
  __device__ void weigh_values(uint32_t (&weights)[kPrefixTile / 4], Tag tag) const {
    constexpr int kKeysPerProduct = kProductDepthBytes / sizeof(Bf16);
    float o[kPanels][32] = {};
    pin_registers(weights);
    begin_products();
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
#pragma unroll
      for (int key = 0; key < kPrefixTile; key += kKeysPerProduct) {
        multiply_add_registers_across(
            o[panel], &weights[key / 4],
            TileDescriptor(place_of(kValues, panel * kPanelBytes + key * kTileRowBytes)), key > 0);
      }
      commit_products();
    }
    await_products<3>();
    post_panel(0, o[0], tag);
    await_products<2>();
    post_panel(1, o[1], tag);
    await_products<1>();
    post_panel(2, o[2], tag);
    await_products<0>();
    post_panel(3, o[3], tag);
  }

  __device__ void post_panel(int panel, float (&o)[32], Tag tag) const {
    pin_registers(o);
#pragma unroll
    for (int i = 0; i < kPanelSlices; ++i) {
      uint4 slot = rounded_slot(&o[8 * i]);
      // The tag takes the first value's last bit, so that value is rounded to one bit fewer.
      slot.x = __byte_perm(__float_as_uint(o[8 * i]) + 0x10000, slot.x, 0x7632);
      Slice(&parts)[kMostParts] = p_.mail->parts.values[Role::head()][panel * kPanelSlices + i];
      post_if(seat_.has_token(), parts[Role::part()][seat_.own], tag.on(slot));
    }
    keep_order();
  }

  const Problem& p_;
  Seat seat_;
  /// Negative for a tile of the prefix.
  int token_tile_;
  int skipped_;
  int visible_[2];
};

/// Weighs the parts of one slice of one head together.
__device__ inline void merge_parts(const Problem& p, Seat seat, Letters& letters, Tag tag) {
  if (!seat.has_token()) return;
  const int slice = Role::part();
  const auto existing = [&](int part) { return min(part, p.parts - 1); };
  uint2 log_sums[kMostParts];
  tag.gather(log_sums, [&](int part) -> const uint2& {
    return p.mail->parts.log_sums[Role::head()][existing(part)][seat.own];
  });
  float weights[2][kMostParts];
  float factors[2];
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    const auto log_sum = [&](int part) {
      return __uint_as_float(row == 0 ? log_sums[part].x : log_sums[part].y);
    };
    float largest = -INFINITY;
#pragma unroll
    for (int part = 0; part < kMostParts; ++part) largest = fmaxf(largest, log_sum(part));
    float total = 0;
#pragma unroll
    for (int part = 0; part < kMostParts; ++part)
      total += weights[row][part] = part < p.parts ? power_of_two(log_sum(part) - largest) : 0;
    factors[row] = __fdividef(1, total);
  }

  uint4 values[kMostParts];
  tag.gather(values, [&](int part) -> const uint4& {
    return p.mail->parts.values[Role::head()][slice][existing(part)][seat.own];
  });
  float sums[8] = {};
#pragma unroll
  for (int part = 0; part < kMostParts; ++part) {
    const uint32_t pairs[4] = {values[part].x, values[part].y, values[part].z, values[part].w};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      sums[2 * i] += weights[i % 2][part] * low_bf16(pairs[i]);
      sums[2 * i + 1] += weights[i % 2][part] * high_bf16(pairs[i]);
    }
  }
#pragma unroll
  for (int i = 0; i < 8; ++i) sums[i] *= factors[i / 2 % 2];
  post_if(true, letters.mixed[Role::head() * kHeadSlices + slice][seat.own], rounded_slot(sums));
}

}  // namespace accelbench::hopper::decoder
