#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace accelbench::importers {

struct Line {
  int64_t number = 0;
  /// The rank that a launcher put before it, if any.
  std::string rank;
  /// Trimmed, and without that prefix or colour codes.
  std::string text;

  bool has(std::string_view part) const { return text.find(part) != std::string::npos; }
};

/// A file of another tool's output.
struct Log {
  std::string path;
  /// UTF-8 with LF endings, whatever the file was.
  std::string contents;
  /// Those that are not blank.
  std::vector<Line> lines;
  // Numbers of lines, or 0. A long one is cut to the limit, and is whole only in `contents`.
  int64_t first_long_line = 0;
  int64_t unfinished_line = 0;

  /// Throws UsageError if it cannot be read, is empty or is not text.
  static Log read(const std::string& path);

  /// Whether this is a last line with no end, which a crash may have cut short.
  bool is_unfinished(const Line& line) const { return line.number == unfinished_line; }
  [[noreturn]] void refuse(int64_t line, const std::string& problem) const;
};

/// The pieces between runs of white space.
std::vector<std::string> words_of(std::string_view text);
/// Nothing unless all of it is a finite number.
std::optional<double> number_from(std::string_view text);

/// A POSIX extended regular expression. `~` stands for a decimal number, as one group.
class Pattern {
 public:
  /// The whole match, then each group.
  struct Match {
    std::vector<std::string> groups;
    size_t start = 0;

    explicit operator bool() const { return !groups.empty(); }
    const std::string& operator[](size_t group) const { return groups.at(group); }
    double number(size_t group) const;
    int64_t integer(size_t group) const;
  };

  explicit Pattern(std::string_view expression);

  Match find(const std::string& text) const;
  /// Ranks that share a stream may run several messages into one line.
  std::vector<Match> find_all(const std::string& text) const;

 private:
  struct Compiled;
  std::shared_ptr<Compiled> compiled_;
};

}  // namespace accelbench::importers
