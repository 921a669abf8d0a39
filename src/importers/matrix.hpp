#pragma once

#include "importers/draft.hpp"

namespace accelbench::importers {

/// A figure between two of a draft's `ranks`, given by their positions.
struct Cell {
  int from = 0;
  int to = 0;
  /// Nothing for N/A.
  std::optional<Figure> figure;
};

/// The draft with its matrix, then an open draft for each device that has no figure to or from any
/// peer, and for each other link whose figure is zero. `draft.ranks` has every device. A lone N/A
/// is two devices with no link between them.
std::vector<Draft> drafts_of_matrix(Draft draft, const std::vector<Cell>& cells);

}  // namespace accelbench::importers
