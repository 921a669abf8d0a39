#include "analysis/reproduction.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "core/units.hpp"

namespace accelbench::analysis {
namespace {

std::string shell_word(const std::string& word) {
  const auto is_plain = [](char letter) {
    return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') ||
           (letter >= '0' && letter <= '9') ||
           std::string_view("_-.,:=/@%+").find(letter) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return word;
  std::string text = "'";
  for (const char letter : printable(word))
    text += letter == '\'' ? "'\\''" : std::string(1, letter);
  return text + "'";
}

std::string run_command(const Result& result, bool spans_hosts) {
  std::vector<std::string> words{"accelbench", "run", result.work->benchmark};
  std::set<int> devices{result.self.device};
  for (const Member& rank : result.ranks) devices.insert(rank.device);
  for (const results::Link& link : result.links) {
    if (!result.links_join_ranks()) devices.insert({link.from, link.to});
  }
  std::vector<std::string> indices;
  indices.reserve(devices.size());
  for (const int device : devices) indices.push_back(std::to_string(device));
  // Left to itself, `run` would prefer a card's own back end to these.
  if (result.backend == "cpu" || result.backend == "pjrt")
    words.insert(words.end(), {"--backend", result.backend});
  if (!spans_hosts) words.insert(words.end(), {"--devices", join(indices, ",")});
  if (result.emulated && result.backend != "cpu") words.emplace_back("--emulate");
  for (const auto& [name, value] : result.work->params) {
    const auto* bytes = name == "size" ? std::get_if<int64_t>(&value) : nullptr;
    if (name == "ranks" && !spans_hosts) words.insert(words.end(), {"--ranks", to_text(value)});
    // A custom shape is the name that the other sizes get, and cannot be asked for.
    if (name == "ranks" || (name == "shape" && to_text(value) == "custom")) continue;
    words.insert(words.end(),
                 {"--set", name + "=" + (bytes != nullptr ? format_size(*bytes) : to_text(value))});
  }
  words.insert(words.end(), {"--launches", "5"});
  return shell_line(words);
}

}  // namespace

std::string shell_line(const std::vector<std::string>& words) {
  std::vector<std::string> safe(words.size());
  std::ranges::transform(words, safe.begin(), shell_word);
  return join(safe, " ");
}

std::string reproduction(const Sighting& at) {
  const Result& result = *at.result;
  const std::vector<std::string> hosts = hosts_of(result);
  const std::string command = result.command.empty() ? run_command(result, hosts.size() > 1)
                                                     : shell_line(split(result.command, ' '));
  if (hosts.size() > 1)
    return shell_line({"srun", "--mpi=pmix", "--nodelist=" + join(hosts, ","),
                       "--ntasks=" + std::to_string(result.ranks.size())}) +
           " " + command;
  if (hosts.front() == "unknown") return command;
  // The remote shell reads the command a second time.
  const bool has_quotes = command.find('\'') != std::string::npos;
  return (hosts.front().starts_with('-') ? "ssh -- " : "ssh ") + shell_word(hosts.front()) + " " +
         (has_quotes ? shell_word(command) : command);
}

}  // namespace accelbench::analysis
