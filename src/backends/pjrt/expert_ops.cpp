// Expert parallelism, as its all-to-all uses the ops: the one target is a padded outbox.
// Rows are 32-bit words throughout, which is what collectives carry.

#include <bit>

#include "backends/pjrt/lowering.hpp"
#include "core/error.hpp"

namespace accelbench::pjrt {
namespace {

using ops::Hop;
using ops::RowFormat;

constexpr int64_t kHeaderWords = sizeof(ops::RouteHeader) / 4;
constexpr int64_t kExpertWord = offsetof(ops::RouteHeader, expert) / 4;
constexpr double kPoisonWord = 0x01010101U * kPoisonByte;

void require_all_to_all(const Hop& hop) {
  if (!hop.padded || hop.forwards)
    throw Unsupported("the pjrt back end moves tokens only by transport=all_to_all");
  if (hop.target_rows + int64_t{hop.rows} * hop.format.topk > INT32_MAX)
    throw Unsupported("the pjrt back end moves under 2^31 rows at once");
}

Tensor is(const Tensor& x, const char* direction, double value) {
  return compare(x, direction, x.writer->full(x.shape, value));
}

Tensor column_of(const Tensor& x, int64_t column) {
  return flatten(slice(x, 1, column, column + 1));
}

/// `table[index]` for each index.
Tensor looked_up(const std::vector<float>& table, const Tensor& indices) {
  std::vector<int64_t> bits(table.size());
  std::ranges::transform(table, bits.begin(),
                         [](float each) { return std::bit_cast<int32_t>(each); });
  return reshape(gather(indices.writer->integers(bits), flatten(indices), 1), indices.sizes());
}

Tensor read_words(const Slots& at, int slot, int64_t rows, int64_t row_bytes) {
  return at.trace().read(at.place(slot), {Element::u32, {rows, row_bytes / 4}});
}

/// Of each slot of some routes.
Tensor experts_in(const Tensor& routes, int topk) {
  return bitcast(slice(routes, 1, kHeaderWords, kHeaderWords + topk), Element::i32);
}
Tensor weight_in(const Tensor& routes, int topk, int slot) {
  return bitcast(column_of(routes, kHeaderWords + topk + slot), Element::f32);
}

/// Where each slot's copy lies in the outbox; negative if it has none.
Tensor positions_of(const Hop& hop, const Slots& at) {
  const Tensor places =
      at.read(ops::ScatterRows::kPlaces, {hop.rows, 2 * int64_t{hop.format.topk}});
  return slice(places, 1, 0, places.sizes()[1], 2) * static_cast<double>(hop.target_rows) +
         slice(places, 1, 1, places.sizes()[1], 2);
}

/// As `ops::quantise_payload`, bit for bit. A device's division may be off by a bit, so the
/// quotients of each bf16 mantissa come from the host.
Tensor quantised_payload(const RowFormat& format, const Tensor& words) {
  constexpr int kMantissas = 128;
  const int64_t rows = words.sizes()[0];
  const Tensor x =
      widen(reshape(bitcast(words, Element::bf16),
                    {rows, format.hidden / ops::kValuesPerScale, ops::kValuesPerScale}));
  const Tensor amax = bitcast(maximum(map("abs", {x})), Element::i32);
  const Tensor exponent = (amax & 0x7F800000) - 0x3F800000;
  const auto rule = [&](float ops::BlockScale::* part, int sign) {
    std::vector<float> table(kMantissas);
    for (int i = 0; i < kMantissas; ++i)
      table[i] = ops::BlockScale::of(1 + static_cast<float>(i) / kMantissas).*part;
    return bitcast(looked_up(table, amax >> 16 & (kMantissas - 1)) + exponent * sign, Element::f32);
  };
  const ops::BlockScale least = ops::BlockScale::of(0);
  const Tensor scale = rule(&ops::BlockScale::scale, 1);
  const Tensor is_above =
      is(bitcast(scale, Element::i32), "GT", std::bit_cast<int32_t>(least.scale));
  const Tensor factor = select(is_above, rule(&ops::BlockScale::factor, -1), least.factor);
  const Tensor values = bitcast(convert(x * along_rows(factor, x), Element::f8), Element::u32);
  const Tensor both = concatenate({reshape(values, {rows, format.hidden / 4}),
                                   bitcast(select(is_above, scale, least.scale), Element::u32)},
                                  1);
  return pad(both, 1, 0, format.payload_bytes() / 4 - both.sizes()[1]);
}

}  // namespace

void lower(const ops::RouteRows& op, const Slots& at) {
  const Hop& hop = op.hop;
  require_all_to_all(hop);
  ModuleWriter& hlo = at.hlo();
  const int64_t rows = hop.rows;
  const int64_t topk = hop.format.topk;
  const int64_t bins = hop.bins();
  if (rows == 0) return at.trace().write(at.place(op.kCounts), hlo.full({Element::u32, {bins}}, 0));

  const Tensor experts =
      experts_in(read_words(at, op.kRoutes, rows, hop.route_stride()), hop.format.topk);
  const Tensor bin =
      select(is(experts, "GE", 0), experts / (hop.format.by_expert ? 1 : hop.experts_each), -1);
  const Shape pairs{Element::i32, {rows, topk, topk}};
  const Tensor same =
      compare(broadcast(bin, pairs.sizes, {0, 1}), "EQ", broadcast(bin, pairs.sizes, {0, 2}));
  const Tensor repeats = same & compare(hlo.iota(pairs, 2), "LT", hlo.iota(pairs, 1));
  const Tensor is_new = is(sum(convert(repeats, Element::i32)), "EQ", 0) & is(bin, "GE", 0);

  const Shape by_bin{Element::i32, {rows, topk, bins}};
  const Tensor hits = convert(
      compare(broadcast(select(is_new, bin, -1), by_bin.sizes, {0, 1}), "EQ", hlo.iota(by_bin, 2)),
      Element::i32);
  const Tensor of_row = sum(hits, {1});
  const Tensor counts = sum(of_row, {0});
  const Tensor starts =
      flatten(sums_before(reshape(counts, {hop.members, hop.bins_per_group()}), 1));
  const Tensor parts = hlo.iota(counts.shape, 0) / hop.bins_per_group() *
                       static_cast<double>(hop.place_of(hop.bins_per_group(), 0).row);
  const Tensor row = sum(hits * (broadcast(sums_before(of_row, 0), by_bin.sizes, {0, 2}) +
                                 broadcast(parts + starts, by_bin.sizes, {2})));
  const Tensor target = convert(is_new, Element::i32) - 1;
  at.store(op.kPlaces, pad(target, 1, 0, 1, 1) + pad(row, 1, 1, 0, 1));
  at.trace().write(at.place(op.kCounts), bitcast(counts, Element::u32));
}

/// A row that nothing is sent to becomes poison.
void lower(const ops::ScatterRows& op, const Slots& at) {
  const Hop& hop = op.hop;
  const RowFormat& format = hop.format;
  require_all_to_all(hop);
  if (format.by_expert) lower(ops::RouteRows{hop}, at);
  ModuleWriter& hlo = at.hlo();
  const int64_t room = hop.target_rows;
  const View targets = at.place(op.kFirstTarget);
  if (hop.rows == 0)
    return at.trace().write(targets, hlo.full(Shape::of_bytes(room * format.bytes()), kPoisonWord));

  const Tensor positions = flatten(positions_of(hop, at));
  const Tensor slots = hlo.iota(positions.shape, 0);
  const Tensor slot =
      flatten(scatter(hlo.full({Element::i32, {room, 1}}, -1),
                      select(is(positions, "GE", 0), positions, slots + static_cast<double>(room)),
                      reshape(slots, {slots.shape.count(), 1})));

  const Tensor routes = read_words(at, op.kRoutes, hop.rows, hop.route_stride());
  Tensor payload = read_words(at, op.kRows, hop.rows, hop.input_stride());
  if (format.quantises()) payload = quantised_payload(format, payload);
  const Tensor whole =
      concatenate({payload, slice(routes, 1, 0, (format.bytes() - format.payload_bytes()) / 4)}, 1);
  Tensor sent = gather(whole, slot / format.topk, whole.sizes()[1]);
  if (format.by_expert) {
    const Tensor expert = flatten(gather(flatten(experts_in(routes, format.topk)), slot, 1));
    sent = select(
        is(hlo.iota(sent.shape, 1), "EQ", static_cast<double>(payload.sizes()[1] + kExpertWord)),
        along_rows(bitcast(expert, Element::u32), sent), sent);
  }
  at.trace().write(targets,
                   flatten(select(along_rows(is(slot, "GE", 0), sent), sent, kPoisonWord)));
}

void lower(const ops::GatherRows& op, const Slots& at) {
  const Hop& hop = op.hop;
  const RowFormat& format = hop.format;
  require_all_to_all(hop);
  if (hop.rows == 0) return;
  const int64_t room = hop.target_rows;
  const Tensor outputs = reshape(at.trace().read(at.place(ops::ScatterRows::kFirstTarget),
                                                 Shape::of_bytes(room * format.bf16_bytes())),
                                 {room, format.hidden / 2});
  const Tensor positions = positions_of(hop, at);
  const Tensor routes = read_words(at, ops::ScatterRows::kRoutes, hop.rows, hop.route_stride());
  // A word has two values.
  const auto sum_of = [&](bool of_high_half) {
    Tensor total = at.hlo().full({Element::f32, {hop.rows, format.hidden / 2}}, 0);
    for (int slot = 0; slot < format.topk; ++slot) {
      const Tensor position = column_of(positions, slot);
      const Tensor words = gather(outputs, position, format.hidden / 2);
      Tensor term = bitcast(of_high_half ? words & 0xFFFF0000 : words << 16, Element::f32);
      if (format.by_expert) term = term * along_rows(weight_in(routes, format.topk, slot), term);
      total = total + select(along_rows(is(position, "GE", 0), term), term, 0);
    }
    // A sum from zero is never negative zero, but the compiler drops that first term.
    return select(is(total, "NE", 0), bitcast(round_to_bf16(total), Element::u32), 0);
  };
  const Tensor low = sum_of(false) >> 16;
  at.trace().write(at.place(ops::ScatterRows::kRows), low + sum_of(true));
}

void lower(const ops::ExpertOutputs& op, const Slots& at) {
  const RowFormat& format = op.format;
  const Tensor rows =
      reshape(at.trace().read(at.place(op.kRows), Shape::of_bytes(op.rows * format.bytes())),
              {op.rows, format.bytes() / 4});
  const Tensor routes = slice(rows, 1, format.payload_bytes() / 4, format.bytes() / 4);
  Tensor values =
      widen(reshape(bitcast(slice(rows, 1, 0, format.value_bytes() / 4), element_of(format.dtype)),
                    {op.rows, format.hidden / ops::kValuesPerScale, ops::kValuesPerScale}));
  if (format.is_fp8()) {
    const Tensor scales =
        slice(rows, 1, format.value_bytes() / 4, (format.value_bytes() + format.scale_bytes()) / 4);
    values = round_to_bf16(values * along_rows(bitcast(scales, Element::f32), values));
  }
  values = reshape(values, {op.rows, format.hidden});

  // An expert's slope is its output for 1 in column 3, and its offset that for 0 in column 4.
  const auto coefficient = [&](float value, int column) {
    std::vector<float> table(op.experts);
    for (int i = 0; i < op.experts; ++i) {
      ops::StandInExpert expert;
      expert.add_expert(op.first_expert + i, 1);
      table[i] = from_bf16(expert.output(value, column));
    }
    const auto of = [&](const Tensor& index) {
      return bitcast(looked_up(table, index), Element::f32);
    };
    if (format.by_expert)
      return of(bitcast(column_of(routes, kExpertWord), Element::i32) - op.first_expert);
    Tensor total = at.hlo().full({Element::f32, {op.rows}}, 0);
    for (int slot = 0; slot < format.topk; ++slot) {
      const Tensor index = column_of(experts_in(routes, format.topk), slot) - op.first_expert;
      total =
          select(is(index, "GE", 0) & is(index, "LT", op.experts),
                 round_to_bf16(total + weight_in(routes, format.topk, slot) * of(index)), total);
    }
    return total;
  };
  const Tensor steps = widen(at.hlo().iota({Element::i32, values.sizes()}, 1) % 7 - 3);
  const Tensor sloped = values * along_rows(coefficient(1, 3), values);
  at.store(op.kOutputs, sloped + steps * along_rows(coefficient(0, 4), values));
}

}  // namespace accelbench::pjrt
