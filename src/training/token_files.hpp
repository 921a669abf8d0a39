#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace accelbench::training {

struct TokenUse {
  int64_t sequence = 0;
  int64_t global_batch = 0;
  int64_t vocabulary = 0;
};

/// Sample `number` of an endless sequence: `sequence` tokens and the one after them.
using TokenSource = std::function<std::vector<int32_t>(int64_t number)>;

/// Text from an llm.c token file, or from a folder's `.bin` files in the order of their names. Each
/// file gives as many whole steps as it holds, and after the last comes the first again. Throws
/// UsageError, naming the file and the field, for a bad header now and for a bad token when it is
/// read.
TokenSource token_files(const std::string& path, const TokenUse& use);

/// Reads every token that so many steps would, to throw now what they would throw.
void check_token_files(const std::string& path, const TokenUse& use, int64_t steps);

/// Of the files' tokens, in the order in which they are read.
std::string digest_of_token_files(const std::string& path);

}  // namespace accelbench::training
