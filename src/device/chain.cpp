#include "device/chain.hpp"

#include <algorithm>

namespace accelbench {

bool OpCall::operator==(const OpCall& other) const {
  return op == other.op && std::ranges::equal(arguments, other.arguments, [](View a, View b) {
           return a.buffer == b.buffer && a.offset == b.offset;
         });
}

}  // namespace accelbench
