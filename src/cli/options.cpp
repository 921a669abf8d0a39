#include "cli/options.hpp"

#include <fmt/core.h>

#include "core/units.hpp"

namespace accelbench::cli {
namespace {

template <typename Number>
Number parse_for(const char* option, Number (*parse)(std::string_view), const std::string& word) {
  try {
    return parse(word);
  } catch (const UsageError& error) {
    throw UsageError(fmt::format("{}: {}", option, error.what()));
  }
}

}  // namespace

Option flag(const char* name, const char* help, bool& given) {
  return {name, "", help, [&](const std::string& /*word*/) { given = true; }};
}

Option text(const char* name, const char* value, const char* help, std::string& word) {
  return {name, value, help, [&](const std::string& given) { word = given; }};
}

Option texts(const char* name, const char* value, const char* help, Words& words) {
  Option option{name, value, help, [&](const std::string& word) { words.push_back(word); }};
  option.takes =
      option.is_argument() ? Option::Takes::several_words : Option::Takes::one_word_each_time;
  return option;
}

Option count(const char* name, const char* help, int most, std::function<void(int)> store) {
  return {name, "N", help, [name, most, store = std::move(store)](const std::string& word) {
            const int64_t number = parse_for(name, parse_integer, word);
            if (number < 1 || number > most)
              throw UsageError(fmt::format("{} must be from 1 to {}, not {}", name, most, word));
            store(static_cast<int>(number));
          }};
}

Option time_limit(const char* name, const char* help, std::function<void(double)> store) {
  return {name, "SECONDS", help, [name, store = std::move(store)](const std::string& word) {
            const double seconds = parse_for(name, parse_seconds, word);
            if (seconds <= 0)
              throw UsageError(fmt::format("{} must be above 0, not {}", name, word));
            store(seconds);
          }};
}

Option required(Option option) {
  option.required = true;
  return option;
}

Option offering(Offers offers, Option option) {
  option.offers = std::move(offers);
  return option;
}

Offers one_of(Words words) {
  return [words = std::move(words)](const Words& /*arguments*/, const std::string& /*typed*/) {
    std::vector<Offer> offers;
    offers.reserve(words.size());
    for (const std::string& word : words) offers.push_back({word});
    return offers;
  };
}

}  // namespace accelbench::cli
