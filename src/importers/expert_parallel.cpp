#include "importers/expert_parallel.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/limits.hpp"

namespace accelbench::importers {

void keep_slowest(std::vector<Figure>& figures, const Figure& figure) {
  const auto known = std::ranges::find(figures, figure.name, &Figure::name);
  if (known == figures.end()) {
    figures.push_back(figure);
  } else if (figure.is_rate() ? figure.value < known->value : figure.value > known->value) {
    *known = figure;
  }
}

Member& rank_of(Draft& draft, int64_t rank) {
  if (rank >= limits::kRanks)
    throw UsageError("more ranks than the limit of " + std::to_string(limits::kRanks));
  const auto place = std::ranges::lower_bound(draft.ranks, rank, {}, &Member::device);
  if (place != draft.ranks.end() && place->device == rank) return *place;
  return *draft.ranks.insert(place, {.device = static_cast<int>(rank)});
}

void finish_drafts(const Log& log, std::vector<Draft> drafts, Harvest& harvest) {
  const Line* failure = drafts.empty() ? nullptr : python_failure(log);
  Draft* interrupted = nullptr;
  for (Draft& draft : drafts) {
    if (failure != nullptr && draft.line <= failure->number) interrupted = &draft;
  }
  if (interrupted != nullptr) interrupted->fail(interrupted->tool + " reported: " + failure->text);
  for (Draft& draft : drafts) {
    if (!draft.self.figures.empty() || draft.status == Status::failed)
      harvest.drafts.push_back(std::move(draft));
  }
}

}  // namespace accelbench::importers
