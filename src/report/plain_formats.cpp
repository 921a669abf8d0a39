// The report as Markdown and as CSV.

#include <fmt/core.h>

#include "report/comparison.hpp"
#include "report/diagnosis.hpp"
#include "report/document.hpp"
#include "report/markup.hpp"

namespace accelbench::report {
namespace {

using results::Figure;
using results::Member;
using results::Result;

/// A link's or a rank's figures, as a record of their own.
Result as_record(const Result& whole, const std::vector<Figure>& figures) {
  return {.self = {.figures = figures}, .status = whole.status, .reason = whole.reason};
}

/// The columns from `host` to `peer`, and `rank`.
using Part = std::pair<std::string, std::string>;

std::map<Part, std::vector<Result>> parts_of(const analysis::CaseResults& cases) {
  std::map<Part, std::vector<Result>> parts;
  for (const Result* result : cases.results) {
    const auto add = [&](const Member& member, int device, const char* part,
                         const std::string& peer, const std::vector<Figure>& figures) {
      const bool is_rank = &member != &result->self && result->links_join_ranks();
      parts[{fmt::format("{},{},{},{},{}", csv_text(member.host), device, csv_text(member.model),
                         part, peer),
             is_rank ? std::to_string(&member - result->ranks.data()) : ""}]
          .push_back(as_record(*result, figures));
    };
    const Member& self = result->self;
    add(self, self.device, "case", "", self.figures);
    for (const Member& rank : result->ranks) {
      if (!rank.figures.empty()) add(rank, rank.device, "rank", "", rank.figures);
    }
    for (const results::Link& link : result->links) {
      const bool by_rank =
          result->links_join_ranks() && link.from >= 0 && link.from < std::ssize(result->ranks);
      const Member& from = by_rank ? result->ranks[link.from] : self;
      add(from, by_rank ? from.device : link.from, "link", std::to_string(link.to), link.figures);
    }
  }
  return parts;
}

void add_rows(const results::Run& run, std::string& text) {
  for (const analysis::CaseResults& cases : analysis::cases_of({&run})) {
    const std::string work =
        fmt::format("{},{},{}", csv_text(run.name), csv_text(cases.work.benchmark),
                    csv_text(cases.work.params.canonical()));
    for (const auto& [columns, launches] : parts_of(cases)) {
      const auto& [place, rank] = columns;
      analysis::CaseResults part;
      for (const Result& launch : launches) part.results.push_back(&launch);
      const Result& worst = part.broken() != nullptr ? *part.broken() : launches.front();
      const std::string status =
          run.published
              ? "published," + csv_text(run.published->conditions + " " + run.published->source)
              : fmt::format("{},{}", name_of(worst.status), csv_text(worst.reason));
      if (part.metrics().empty())
        text += fmt::format("{},{},,,,,,,,{},{}\n", work, place, status, rank);
      for (const Figure* figure : part.metrics()) {
        const Spread spread = *spread_of(part.results, *figure);
        text += fmt::format("{},{},{},{},{},{},{},{},{},{},{}\n", work, place,
                            csv_text(figure->name), spread.median, csv_text(figure->unit),
                            figure->is_rate() ? "higher" : "lower", spread.least, spread.most,
                            spread.count, status, rank);
      }
    }
  }
}

}  // namespace

std::string render_markdown(const Document& document) {
  std::string text = "# accelbench report: " + markdown_text(document.title()) + "\n\n";
  if (document.diagnosis) text += diagnosis_markdown(*document.diagnosis);
  for (const std::string& note : document.notes) text += markdown_text(note) + "\n\n";
  for (const analysis::Comparison& comparison : document.comparisons)
    text += comparison_markdown(comparison);
  text += "## Figures\n\nEach is the median over devices and launches.\n\n" +
          document.figures_table().markdown();
  if (const std::vector<std::string> citations = document.citations(); !citations.empty()) {
    text += "## Published figures\n\n" + document.published_table().markdown();
    for (const std::string& citation : citations) text += "- " + markdown_text(citation) + "\n";
    text += "\n";
  }
  return text + "## Set-up\n\n" + document.setup_table().markdown();
}

std::string render_csv(const Document& document) {
  std::string text =
      "run,benchmark,params,host,device,model,part,peer,metric,value,unit,better,min,max,launches,"
      "status,reason,rank\n";
  for (const Side& side : document.sides) {
    for (const results::Run* run : side.runs) add_rows(*run, text);
  }
  for (const results::Run& baseline : document.published) add_rows(baseline, text);
  return text;
}

}  // namespace accelbench::report
