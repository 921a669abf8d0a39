#include "backends/pjrt/buffer.hpp"

#include <fmt/core.h>

#include <cstring>
#include <stdexcept>

#include "backends/pjrt/program.hpp"
#include "core/units.hpp"

namespace accelbench::pjrt {

void PjrtBuffer::upload(int64_t offset, const std::byte* from, int64_t bytes,
                        Completions& started) {
  if (bytes == 0) return;
  fill(offset, 0, bytes);  // so that the new array can have the old one's memory
  const bool aligned = reinterpret_cast<uintptr_t>(from) % size_of(Element::u32) == 0;
  const Shape shape = aligned ? Shape::of_bytes(bytes) : Shape{Element::u8, {bytes}};
  bind(offset, Array::upload(target_, shape, from, started));
}

void PjrtBuffer::download(std::byte* to, int64_t offset, int64_t bytes, Completions& started) {
  for (const Piece& piece : pieces_in(offset, bytes)) {
    if (piece.content.array) {
      piece.content.array->download(to, piece.skipped, piece.bytes, started);
    } else {
      std::memset(to, piece.content.value, static_cast<size_t>(piece.bytes));
    }
    to += piece.bytes;
  }
}

std::shared_ptr<Array> PjrtBuffer::whole_array_at(int64_t offset, int64_t bytes) {
  const Piece first = pieces_in(offset, bytes).front();
  const std::shared_ptr<Array>& array = first.content.array;
  return array && first.bytes == bytes && array->shape().bytes() == bytes ? array : nullptr;
}

std::shared_ptr<Array> PjrtBuffer::array_at(int64_t offset, const Shape& shape, Keep keep,
                                            Completions& started) {
  // So few bytes pass through the host sooner than a program is compiled for them.
  constexpr int64_t kMostThroughHost = 512 * kKiB;
  std::shared_ptr<Array> array = whole_array_at(offset, shape.bytes());
  if (array && array->shape() == shape) return array;
  if (const std::lock_guard lock(mutex_); copies_.contains({offset, shape}))
    return copies_.at({offset, shape});

  const std::vector<Piece> pieces = pieces_in(offset, shape.bytes());
  const auto is_plain = [](const Piece& piece) {
    return !piece.content.array || piece.content.array->is_upload();
  };
  if (shape.bytes() > kMostThroughHost) {
    array = assembled(pieces, shape, started);
    // Otherwise all of a model's weights could be in memory twice at once.
    if (shape.bytes() > 64 * kMiB && std::ranges::all_of(pieces, is_plain)) wait_for(started);
  } else {
    std::vector<std::byte> contents(shape.bytes());
    Completions reads;
    download(contents.data(), offset, shape.bytes(), reads);
    wait_for(reads);
    array = Array::holding(target_, shape, contents.data());
  }
  if (keep == Keep::beside) {
    const std::lock_guard lock(mutex_);
    copies_[{offset, shape}] = array;
  } else if (keep == Keep::instead || std::ranges::all_of(pieces, is_plain)) {
    bind(offset, array);
  }
  return array;
}

std::shared_ptr<Array> PjrtBuffer::assembled(const std::vector<Piece>& pieces, const Shape& shape,
                                             Completions& started) const {
  const Element unit = bits_of(shape.element);
  ModuleWriter hlo;
  Arrays arguments;
  std::map<const Array*, Tensor> parameters;
  std::vector<Excerpt> parts;
  for (Piece piece : pieces) {
    std::shared_ptr<Array>& array = piece.content.array;
    if (!array) {
      const Element element = piece.bytes % size_of(unit) == 0 ? unit : Element::u8;
      const uint32_t word = piece.content.value * 0x01010101U >> (32 - 8 * size_of(element));
      parts.push_back(
          {hlo.full({element, {piece.bytes / size_of(element)}}, word), 0, piece.bytes});
      continue;
    }
    // Checks go through a large array a piece at a time, and each offset would be another program.
    const int64_t size = size_of(array->shape().element);
    if (pieces.size() == 1 && piece.bytes < array->shape().bytes()) {
      const int64_t first = piece.skipped / size;
      array = array->excerpt(first, ceil_div(piece.skipped + piece.bytes, size) - first, started);
      piece.skipped %= size;
    }
    Tensor& bits = parameters[array.get()];
    if (!bits) {
      bits = bitcast(hlo.parameter(array->shape()), bits_of(array->shape().element));
      arguments.push_back(array);
    }
    parts.push_back({bits, piece.skipped, piece.bytes});
  }
  const Module module =
      hlo.finish("assemble", {bitcast(assemble(parts, {unit, shape.sizes}), shape.element)});
  return Programs::of(target_, module).run(target_, arguments, started).front();
}

void PjrtBuffer::require_inside(int64_t offset, int64_t bytes) const {
  if (offset < 0 || bytes < 0 || offset + bytes > bytes_) {
    throw std::out_of_range(
        fmt::format("{} bytes at {} lie outside a buffer of {}", bytes, offset, bytes_));
  }
}

void PjrtBuffer::put(const Piece& piece) {
  require_inside(piece.first, piece.bytes);
  const std::lock_guard lock(mutex_);
  pieces_.put(piece);
  std::erase_if(copies_, [&](const auto& copy) {
    const auto& [offset, shape] = copy.first;
    return offset < piece.end() && piece.first < offset + shape.bytes();
  });
}

std::vector<PjrtBuffer::Piece> PjrtBuffer::pieces_in(int64_t offset, int64_t bytes) {
  require_inside(offset, bytes);
  const std::lock_guard lock(mutex_);
  return pieces_.in(offset, bytes);
}

}  // namespace accelbench::pjrt
