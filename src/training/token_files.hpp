#pragma once

#include "training/feed.hpp"

namespace accelbench::training {

struct TokenUse {
  int64_t sequence = 0;
  int64_t global_batch = 0;
  int64_t vocabulary = 0;
};

/// Text from an llm.c token file, or from a folder's `.bin` files in the order of their names. Each
/// file gives as many whole steps as it holds, and after the last comes the first again. Throws
/// UsageError, naming the file and the field, for a bad header now and for a bad token when it is
/// read.
Feed token_files(const std::string& path, const TokenUse& use);

/// Reads every token that so many steps would, to throw now what they would throw.
void check_token_files(const std::string& path, const TokenUse& use, int64_t steps);

}  // namespace accelbench::training
