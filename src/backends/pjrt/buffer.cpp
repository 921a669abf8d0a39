#include "backends/pjrt/buffer.hpp"

#include <fmt/core.h>

#include <cstring>
#include <stdexcept>

namespace accelbench::pjrt {
namespace {

constexpr int64_t kWord = 4;

}  // namespace

PjrtBuffer::PjrtBuffer(Target target, int64_t bytes)
    : target_(std::move(target)), bytes_(bytes), pieces_{{0, {.bytes = bytes}}} {}

void PjrtBuffer::upload(int64_t offset, const std::byte* from, int64_t bytes,
                        Completions& started) {
  if (bytes == 0) return;
  fill(offset, 0, bytes);  // so that the new array can have the old one's memory
  const bool aligned = reinterpret_cast<uintptr_t>(from) % kWord == 0;
  const Shape shape = aligned ? Shape::of_bytes(bytes) : Shape{Element::u8, {bytes}};
  bind(offset, Array::upload(target_, shape, from, started));
}

void PjrtBuffer::download(std::byte* to, int64_t offset, int64_t bytes, Completions& started) {
  for (const Piece& piece : pieces_in(offset, bytes)) {
    if (piece.array) {
      piece.array->download(to, piece.offset_in_array, piece.bytes, started);
    } else {
      std::memset(to, piece.value, static_cast<size_t>(piece.bytes));
    }
    to += piece.bytes;
  }
}

void PjrtBuffer::fill(int64_t offset, uint8_t value, int64_t bytes) {
  replace(offset, {.bytes = bytes, .value = value});
}

void PjrtBuffer::bind(int64_t offset, std::shared_ptr<Array> array) {
  const int64_t bytes = array->shape().bytes();
  bind(offset, std::move(array), bytes);
}

void PjrtBuffer::bind(int64_t offset, std::shared_ptr<Array> array, int64_t bytes) {
  replace(offset, {.bytes = bytes, .array = std::move(array)});
}

std::shared_ptr<Array> PjrtBuffer::whole_array_at(int64_t offset, int64_t bytes) {
  const Piece first = pieces_in(offset, bytes).front();
  const bool is_whole =
      first.array && first.bytes == bytes && first.array->shape().bytes() == bytes;
  return is_whole ? first.array : nullptr;
}

std::shared_ptr<Array> PjrtBuffer::array_at(int64_t offset, const Shape& shape) {
  if (auto array = whole_array_at(offset, shape.bytes()); array && array->shape() == shape)
    return array;

  std::vector<std::byte> contents(shape.bytes());
  Completions reads;
  download(contents.data(), offset, shape.bytes(), reads);
  wait_for(reads);
  fill(offset, 0, shape.bytes());
  std::shared_ptr<Array> array = Array::holding(target_, shape, contents.data());
  bind(offset, array);
  return array;
}

void PjrtBuffer::require_inside(int64_t offset, int64_t bytes) const {
  if (offset < 0 || bytes < 0 || offset + bytes > bytes_) {
    throw std::out_of_range(
        fmt::format("{} bytes at {} lie outside a buffer of {}", bytes, offset, bytes_));
  }
}

void PjrtBuffer::replace(int64_t offset, const Piece& piece) {
  require_inside(offset, piece.bytes);
  if (piece.bytes == 0) return;
  const std::lock_guard lock(mutex_);
  for (const int64_t cut : {offset, offset + piece.bytes}) {
    auto& [start, cut_piece] = *std::prev(pieces_.upper_bound(cut));
    const int64_t before = cut - start;
    if (before == 0 || before == cut_piece.bytes) continue;
    pieces_[cut] = cut_piece.part(before, cut_piece.bytes - before);
    cut_piece.bytes = before;
  }
  pieces_.erase(pieces_.find(offset), pieces_.lower_bound(offset + piece.bytes));
  pieces_[offset] = piece;
}

std::vector<PjrtBuffer::Piece> PjrtBuffer::pieces_in(int64_t offset, int64_t bytes) {
  require_inside(offset, bytes);
  const std::lock_guard lock(mutex_);
  std::vector<Piece> found;
  const int64_t end = offset + bytes;
  for (auto each = std::prev(pieces_.upper_bound(offset)); offset < end; ++each) {
    const auto& [start, piece] = *each;
    found.push_back(piece.part(offset - start, std::min(end, start + piece.bytes) - offset));
    offset += found.back().bytes;
  }
  return found;
}

}  // namespace accelbench::pjrt
