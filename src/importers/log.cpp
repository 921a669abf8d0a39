#include "importers/log.hpp"

#include <fmt/core.h>
#include <regex.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "core/error.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"
#include "core/text_file.hpp"

namespace accelbench::importers {
namespace {

/// Drops colour codes and zero bytes, and makes other kinds of space plain.
std::string plain(std::string_view text) {
  std::string kept;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text.substr(i).starts_with("\033[")) {
      i = std::min(text.find_first_not_of("0123456789;?", i + 2), text.size());
    } else if (text.substr(i).starts_with("\xC2\xA0")) {
      kept += ' ';
      ++i;
    } else if (text[i] != '\0') {
      kept += text[i] == '\t' ? ' ' : text[i];
    }
  }
  return kept;
}

Line line_from(int64_t number, std::string_view raw) {
  // kubectl's or CI's time stamp, then the label of srun, mpirun, MPICH or torchrun.
  static const Pattern stamp("^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9:.]+Z( |$)");
  static const Pattern label(
      "^(([0-9]+):( |$)|\\[[0-9]+,([0-9]+)\\] ?<std(out|err)>:|\\[([0-9]+)\\] |"
      "\\[(rank|default)([0-9]+)\\]:)");
  Line line{.number = number,
            .text = std::string(trim(plain(raw.substr(0, limits::kLogLineBytes))))};
  const auto drop = [&](const Pattern::Match& prefix) {
    line.text = std::string(trim(std::string_view(line.text).substr(prefix[0].size())));
  };
  if (const auto prefix = stamp.find(line.text.substr(0, 40))) drop(prefix);
  while (const auto prefix = label.find(line.text.substr(0, 40))) {
    if (line.rank.empty()) line.rank = prefix[2] + prefix[4] + prefix[6] + prefix[8];
    drop(prefix);
  }
  return line;
}

}  // namespace

Log Log::read(const std::string& path) {
  Log log{.path = path, .contents = read_text(path, limits::kLogBytes)};
  std::string_view rest = log.contents;
  for (int64_t number = 1; !rest.empty(); ++number) {
    const size_t end = std::min(rest.find('\n'), rest.size());
    if (end > limits::kLogLineBytes && log.first_long_line == 0) log.first_long_line = number;
    Line line = end == 0 ? Line{} : line_from(number, rest.substr(0, end));
    if (!line.text.empty()) {
      log.lines.push_back(std::move(line));
      if (end == rest.size()) log.unfinished_line = number;
    }
    rest.remove_prefix(std::min(rest.size(), end + 1));
  }
  if (log.lines.empty()) log.refuse(1, "the file is empty");
  return log;
}

void Log::refuse(int64_t line, const std::string& problem) const {
  throw UsageError(fmt::format("{}:{}: {}", path, line, problem));
}

std::vector<std::string> words_of(std::string_view text) {
  std::vector<std::string> words = split(text, ' ');
  std::erase(words, "");
  return words;
}

std::optional<double> number_from(std::string_view text) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || end != text.data() + text.size() || !std::isfinite(value))
    return std::nullopt;
  return value;
}

struct Pattern::Compiled {
  regex_t program{};
  ~Compiled() { regfree(&program); }
};

Pattern::Pattern(std::string_view expression) : compiled_(std::make_shared<Compiled>()) {
  std::string expanded;
  for (const char letter : expression)
    expanded += letter == '~' ? "([0-9]+\\.?[0-9]*)" : std::string(1, letter);
  if (regcomp(&compiled_->program, expanded.c_str(), REG_EXTENDED) != 0)
    throw std::logic_error("not a regular expression: " + expanded);
}

Pattern::Match Pattern::find(const std::string& text) const {
  std::vector<regmatch_t> spans(compiled_->program.re_nsub + 1);
  if (regexec(&compiled_->program, text.c_str(), spans.size(), spans.data(), 0) != 0) return {};
  Match match{.start = static_cast<size_t>(spans[0].rm_so)};
  for (const regmatch_t& span : spans)
    match.groups.push_back(span.rm_so < 0 ? "" : text.substr(span.rm_so, span.rm_eo - span.rm_so));
  return match;
}

std::vector<Pattern::Match> Pattern::find_all(const std::string& text) const {
  std::vector<Match> matches;
  for (std::string rest = text; Match match = find(rest);) {
    rest.erase(0, match.start + std::max<size_t>(match[0].size(), 1));
    matches.push_back(std::move(match));
  }
  return matches;
}

double Pattern::Match::number(size_t group) const { return parse_number(groups.at(group)); }

int64_t Pattern::Match::integer(size_t group) const { return parse_integer(groups.at(group)); }

}  // namespace accelbench::importers
