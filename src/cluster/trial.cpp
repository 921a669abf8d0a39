#include "cluster/trial.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "core/synthetic.hpp"
#include "core/text.hpp"

namespace accelbench::cluster {

const char* name_of(Stage stage) {
  constexpr std::array kNames{"node", "devices", "links", "pairs", "cluster", "roll-call"};
  return kNames.at(static_cast<size_t>(stage));
}

std::string Trial::name() const {
  const std::string members = join(nodes, "+");
  if (nodes.size() <= 2) return fmt::format("{}/{}", name_of(stage), members);
  return fmt::format("{}/{}-nodes-{:08x}", name_of(stage), nodes.size(),
                     static_cast<uint32_t>(Synthetic::named(members).word(0)));
}

const results::Result* Trial::broken() const {
  const auto found = std::ranges::find_if(run.results, &results::Result::is_broken);
  return found == run.results.end() ? nullptr : &*found;
}

}  // namespace accelbench::cluster
