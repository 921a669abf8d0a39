#include "training/origin.hpp"

#include <cmath>
#include <cstring>

#include "models/weight_loader.hpp"
#include "training/bound_schedule.hpp"

namespace accelbench::training {
namespace {

using models::NamedTensor;
using models::StoredTensor;

DType checked_dtype(const StoredTensor& stored, const models::Shape& shape) {
  if (stored.shape != shape)
    stored.refuse("its shape is " + models::format_shape(stored.shape) + ", and the model needs " +
                  models::format_shape(shape));
  if (stored.type == "BF16") return DType::bf16;
  if (stored.type == "F16") return DType::fp16;
  if (stored.type == "F32") return DType::fp32;
  stored.refuse("its type is " + stored.type + ", and weights must be BF16, F16 or F32");
}

/// Converts on the host, so that a master weight keeps every bit that the checkpoint has.
void upload(Stream& stream, const State& state, const StoredTensor& stored, DType from,
            State::Piece own) {
  const std::byte* data = stored.data.get() + own.skipped * size_of(from);
  if (from == state.weights.dtype)
    return stream.write(own.in(state.weights).place, data, own.count * size_of(from));

  constexpr int64_t kChunk = 1 << 22;
  std::vector<std::byte> bytes(std::min(kChunk, own.count) * sizeof(float));
  std::vector<float> values(std::min(kChunk, own.count));
  std::vector<int16_t> remainders(values.size());
  for (int64_t done = 0; done < own.count; done += kChunk) {
    const State::Piece chunk{0, own.first + done, std::min(kChunk, own.count - done)};
    std::memcpy(bytes.data(), data + done * size_of(from), chunk.count * size_of(from));
    decode(from, bytes.data(), values.data(), chunk.count);
    if (state.remainders) {
      std::ranges::transform(values, remainders.begin(), ops::AdamW::remainder_of);
      std::ranges::transform(values, values.begin(), ops::AdamW::weight_of);
      stream.write(chunk.in(state.remainders).place, remainders.data(),
                   chunk.in(state.remainders).bytes());
    }
    encode(state.weights.dtype, values.data(), bytes.data(), chunk.count);
    stream.write(chunk.in(state.weights).place, bytes.data(), chunk.in(state.weights).bytes());
  }
}

/// Seeded weights are bf16 values in every precision.
ops::Op drawing_of(const NamedTensor& tensor, const Origin& origin, State::Piece own) {
  using enum models::Initial::Law;
  const auto [law, deviation, centre] = tensor.initial;
  if (origin.formula) {
    return ops::Synthesize{
        DType::bf16, own.count,
        models::reference_values(tensor.name, tensor.shape, origin.seed, centre).from(own.skipped)};
  }
  const float scale =
      law == fan_in ? 1 / std::sqrt(static_cast<float>(tensor.shape.back())) : deviation;
  const Synthetic values =
      Synthetic::named(tensor.name, origin.seed, scale, centre).from(own.skipped);
  if (law == constant || law == fan_in) return ops::Synthesize{DType::bf16, own.count, values};
  return ops::DrawNormal{DType::bf16, own.count, values, law == truncated_normal};
}

}  // namespace

void Origin::require_all(const models::Catalogue& catalogue) const {
  if (!find) return;
  for (const NamedTensor& tensor : catalogue.tensors())
    checked_dtype(find(tensor.name), tensor.shape);
}

void initialise(Device& device, Stream& stream, const State& state,
                const models::Catalogue& catalogue, const Origin& origin) {
  state.clear(stream);
  const bool widened = state.weights.dtype == DType::fp32;
  for (const NamedTensor& tensor : catalogue.tensors()) {
    const State::Piece own = state.piece_of(tensor);
    if (own.count == 0) continue;
    const View place = own.in(state.weights).place;
    if (origin.find) {
      const StoredTensor& stored = origin.find(tensor.name);
      upload(stream, state, stored, checked_dtype(stored, tensor.shape), own);
      continue;
    }
    // The moments are not yet in use, so they lend the room for widening.
    run_once(device, stream, drawing_of(tensor, origin, own),
             {widened ? state.means.place : place});
    if (widened)
      run_once(device, stream, ops::CopyRows::conversion(DType::bf16, DType::fp32, own.count),
               {state.means.place, place});
  }
  if (widened) stream.fill(state.means.place, 0, state.means.bytes());
  stream.synchronize();
}

}  // namespace accelbench::training
