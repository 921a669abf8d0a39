#pragma once

#include <optional>

#include "cli/command.hpp"

// Each makes an option that stores what it is given in its last argument.
namespace accelbench::cli {

Option flag(const char* name, const char* help, bool& given);
Option text(const char* name, const char* value, const char* help, std::string& word);
/// As an option it may be repeated; as arguments it takes them all.
Option texts(const char* name, const char* value, const char* help, Words& words);
/// A whole number from 1 to `most`.
Option count(const char* name, const char* help, int most, std::function<void(int)> store);
/// A time above zero, in seconds.
Option time_limit(const char* name, const char* help, std::function<void(double)> store);

Option required(Option option);
Option offering(Offers offers, Option option);
/// Offers that depend on nothing else on the line.
Offers one_of(Words words);

}  // namespace accelbench::cli
