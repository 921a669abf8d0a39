#include "analysis/cases.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "core/error.hpp"
#include "results/file_digest.hpp"

namespace accelbench::analysis {
namespace {

Case without(const Case& work, const std::set<std::string>& ignored) {
  Fields kept;
  bool changed = false;
  for (const auto& [name, value] : work.params) {
    changed |= ignored.contains(name);
    if (ignored.contains(name)) continue;
    kept.set(name, value);
    if (const Value* digest = work.digests.find(name)) kept.set(digest_field(name), *digest);
  }
  return changed ? Case::of(work.benchmark, kept) : work;
}

[[noreturn]] void refuse_match(const Case& lone, const Case& first, const Case& second) {
  std::string advice;
  for (const auto& [name, value] : first.params) {
    if (advice.empty() && to_text(value) != results::text_in(second.params, name))
      advice = fmt::format("; choose one, as with --where {}={}", name, to_text(value));
  }
  throw UsageError(fmt::format("ambiguous match: '{}' fits both '{}' and '{}'{}", lone.key,
                               first.key, second.key, advice));
}

}  // namespace

const Result* CaseResults::broken() const {
  const auto found = std::ranges::find_if(results, &Result::is_broken);
  return found == results.end() ? nullptr : *found;
}

std::vector<const Figure*> CaseResults::metrics() const {
  std::vector<const Figure*> firsts;
  std::unordered_set<std::string_view> seen;
  for (const Result* result : results) {
    for (const Figure& figure : result->self.figures) {
      if (result->has_figures() && seen.insert(figure.name).second) firsts.push_back(&figure);
    }
  }
  return firsts;
}

std::vector<CaseResults> cases_of(const std::vector<const Run*>& runs) {
  std::vector<CaseResults> cases;
  std::unordered_map<std::string_view, size_t> position;
  for (const Run* run : runs) {
    for (const Result& result : run->results) {
      const auto [known, is_new] = position.try_emplace(result.work->key, cases.size());
      if (is_new) cases.push_back({*result.work});
      cases[known->second].results.push_back(&result);
      cases[known->second].runs.push_back(run);
    }
  }
  return cases;
}

std::vector<CaseResults> ignoring(std::vector<CaseResults> cases,
                                  const std::set<std::string>& parameters) {
  std::unordered_map<std::string, const Case*> originals;
  for (CaseResults& each : cases) {
    const Case& original = *each.results.front()->work;
    each.work = without(original, parameters);
    if (const auto [known, is_new] = originals.try_emplace(each.work.key, &original); !is_new)
      refuse_match(each.work, *known->second, original);
  }
  return cases;
}

std::vector<const CaseResults*> match_cases(const std::vector<CaseResults>& base,
                                            const std::vector<CaseResults>& candidate) {
  std::map<std::string_view, const CaseResults*> unmatched;
  for (const CaseResults& each : candidate) unmatched[each.work.key] = &each;
  std::vector<const CaseResults*> matches(base.size());
  for (size_t i = 0; i < base.size(); ++i) {
    if (const auto same = unmatched.extract(base[i].work.key)) matches[i] = same.mapped();
  }

  std::map<const CaseResults*, const Case*> claimed_by;
  for (size_t i = 0; i < base.size(); ++i) {
    if (matches[i] != nullptr) continue;
    const Case& work = base[i].work;
    for (auto entry = unmatched.lower_bound(work.benchmark);
         entry != unmatched.end() && entry->first.starts_with(work.benchmark); ++entry) {
      const CaseResults* other = entry->second;
      if (!work.agrees_with(other->work)) continue;
      if (matches[i] != nullptr) refuse_match(work, matches[i]->work, other->work);
      if (const auto [claim, is_new] = claimed_by.try_emplace(other, &work); !is_new)
        refuse_match(other->work, *claim->second, work);
      matches[i] = other;
    }
  }
  return matches;
}

}  // namespace accelbench::analysis
