#pragma once

#include "cli/command.hpp"

namespace accelbench::cli {

/// The hidden command that the scripts of `deploy/completion` call.
constexpr const char* kCompleteCommand = "__complete";

/// What the last of these words, which follow the program's name, could become. The first line is
/// `files` if it could be a file's name, and `words` if not. Each other is a word, a tab and help.
std::string complete(const Command& program, const Words& words);

/// The shipped suites, and the benchmarks too.
std::vector<Offer> offer_suites(const Words& arguments, const std::string& typed);
/// The parameters of the chosen benchmarks; after `KEY=`, that one's values.
std::vector<Offer> offer_settings(const Words& arguments, const std::string& typed);
std::vector<Offer> offer_baselines(const Words& arguments, const std::string& typed);

}  // namespace accelbench::cli
