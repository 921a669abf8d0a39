#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace accelbench::importers {

inline bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}
/// The pieces between runs of spaces.
std::vector<std::string> words_of(std::string_view text);
/// "GPU Memory" as "gpu_memory".
std::string identifier_of(std::string_view text);
/// Nothing unless all of it is a finite number.
std::optional<double> number_from(std::string_view text);
/// Nothing unless all of it is digits, and at most 15 of them.
std::optional<int64_t> count_from(std::string_view text);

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

  /// Every match contains `literal`. Looking for that first is what keeps a large log fast.
  Pattern(std::string_view literal, std::string_view expression);

  Match find(const std::string& text) const;
  /// Ranks that share a stream may run several messages into one line.
  std::vector<Match> find_all(const std::string& text) const;

 private:
  struct Compiled;
  std::string literal_;
  std::shared_ptr<Compiled> compiled_;
};

}  // namespace accelbench::importers
