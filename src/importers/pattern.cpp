#include "importers/pattern.hpp"

#include <regex.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <stdexcept>

#include "core/text.hpp"
#include "core/units.hpp"

namespace accelbench::importers {

std::vector<std::string> words_of(std::string_view text) {
  std::vector<std::string> words;
  for (size_t start = 0, end = 0; (start = text.find_first_not_of(' ', end)) != text.npos;) {
    end = std::min(text.find(' ', start), text.size());
    words.emplace_back(text.substr(start, end - start));
  }
  return words;
}

std::string identifier_of(std::string_view text) {
  std::string name = lower_case(text);
  std::ranges::replace_if(
      name, [](char each) { return (each < 'a' || each > 'z') && (each < '0' || each > '9'); },
      ' ');
  return join(words_of(name), "_");
}

std::optional<double> number_from(std::string_view text) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || end != text.data() + text.size() || !std::isfinite(value))
    return std::nullopt;
  return value;
}

std::optional<int64_t> count_from(std::string_view text) {
  if (text.empty() || text.size() > 15 || text.find_first_not_of("0123456789") != text.npos)
    return std::nullopt;
  return static_cast<int64_t>(*number_from(text));
}

struct Pattern::Compiled {
  regex_t program{};
  ~Compiled() { regfree(&program); }
};

Pattern::Pattern(std::string_view literal, std::string_view expression)
    : literal_(literal), compiled_(std::make_shared<Compiled>()) {
  std::string expanded;
  for (const char letter : expression)
    expanded += letter == '~' ? "([0-9]+\\.?[0-9]*)" : std::string(1, letter);
  if (regcomp(&compiled_->program, expanded.c_str(), REG_EXTENDED) != 0)
    throw std::logic_error("not a regular expression: " + expanded);
}

Pattern::Match Pattern::find(const std::string& text) const {
  if (!contains(text, literal_)) return {};
  std::vector<regmatch_t> spans(compiled_->program.re_nsub + 1);
  if (regexec(&compiled_->program, text.c_str(), spans.size(), spans.data(), 0) != 0) return {};
  Match match{.start = static_cast<size_t>(spans[0].rm_so)};
  for (const regmatch_t& span : spans)
    match.groups.push_back(span.rm_so < 0 ? "" : text.substr(span.rm_so, span.rm_eo - span.rm_so));
  return match;
}

std::vector<Pattern::Match> Pattern::find_all(const std::string& text) const {
  std::vector<Match> matches;
  if (!contains(text, literal_)) return matches;
  for (std::string rest = text; Match match = find(rest);) {
    rest.erase(0, match.start + std::max<size_t>(match[0].size(), 1));
    matches.push_back(std::move(match));
  }
  return matches;
}

double Pattern::Match::number(size_t group) const { return parse_number(groups.at(group)); }

int64_t Pattern::Match::integer(size_t group) const { return parse_integer(groups.at(group)); }

}  // namespace accelbench::importers
