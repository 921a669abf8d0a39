#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/error.hpp"

// The parser, the help, the shells' completion and the manual page all read these descriptions.
namespace accelbench::cli {

using Words = std::vector<std::string>;

/// A word that may come next on a command line.
struct Offer {
  std::string word;
  std::string help;
};

/// Given the command's arguments so far, and the start of the word that is being typed.
using Offers = std::function<std::vector<Offer>(const Words& arguments, const std::string& typed)>;

struct Option {
  enum class Takes {
    one_word,
    /// So that it cannot swallow the arguments after it.
    one_word_each_time,
    several_words,
  };

  /// Without dashes, it stands for arguments.
  std::string name;
  /// What the help calls its value; empty for a flag.
  std::string value;
  std::string help;
  /// Called for each word, in the order of the command's options. Throws UsageError.
  std::function<void(const std::string& word)> take;
  Offers offers;
  Takes takes = Takes::one_word;
  bool required = false;

  bool is_argument() const { return !name.starts_with('-'); }
  bool is_hidden() const { return help.empty(); }
};

struct Command {
  std::string name;
  std::string summary;
  std::vector<Option> options;
  Words examples;
  std::string exit_codes;
  /// Empty if it only holds other commands. Throws UsageError.
  std::function<ExitCode()> execute;
  std::vector<Command> commands;
};

/// The program and its commands. `line` is the whole command line, which a run folder records.
Command describe_program(const Words& line);

/// Executes the command that `line` names, or prints help. Throws UsageError.
ExitCode obey(const Command& program, Words line);

}  // namespace accelbench::cli
