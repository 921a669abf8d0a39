#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <map>
#include <vector>

namespace accelbench::pjrt {

/// What each run of a buffer's bytes shows. At first they all show an empty `Content`.
template <typename Content>
class Stretches {
 public:
  struct Piece {
    int64_t first = 0;
    int64_t bytes = 0;
    Content content{};
    /// How many of the content's bytes come before the piece.
    int64_t skipped = 0;

    int64_t end() const { return first + bytes; }
    Piece part(int64_t from, int64_t to) const {
      return {from, to - from, content, skipped + from - first};
    }
  };

  void put(const Piece& piece) {
    if (piece.bytes == 0) return;
    for (const int64_t cut : {piece.first, piece.end()}) {
      Piece& old = std::prev(pieces_.upper_bound(cut))->second;
      if (cut == old.first) continue;
      pieces_[cut] = old.part(cut, old.end());
      old.bytes = cut - old.first;
    }
    pieces_.erase(pieces_.find(piece.first), pieces_.find(piece.end()));
    pieces_[piece.first] = piece;
  }

  /// In order, and cut to the range.
  std::vector<Piece> in(int64_t first, int64_t bytes) const {
    std::vector<Piece> found;
    const int64_t end = first + bytes;
    for (auto each = std::prev(pieces_.upper_bound(first)); first < end; ++each) {
      found.push_back(each->second.part(first, std::min(end, each->second.end())));
      first = found.back().end();
    }
    return found;
  }

 private:
  std::map<int64_t, Piece> pieces_{{0, {.bytes = INT64_MAX}}};  // by offset, with no gaps
};

}  // namespace accelbench::pjrt
