// libFuzzer's entry points. FUZZ_TARGET names the parser, and its seeds go into FUZZ_CORPUS.
// Without them, the program lists the targets.

#include <cstdio>
#include <cstdlib>

#include "core/error.hpp"
#include "parsers/targets.hpp"

namespace {
const accelbench::FuzzTarget* chosen = nullptr;
}

extern "C" int LLVMFuzzerInitialize(int* /*count*/, char*** /*words*/) {
  using namespace accelbench;
  const char* name = std::getenv("FUZZ_TARGET");
  chosen = name == nullptr ? nullptr : fuzz_target(name);
  if (chosen == nullptr) {
    for (const FuzzTarget& target : fuzz_targets()) std::puts(target.name.c_str());
    std::exit(name == nullptr ? 0 : 2);
  }
  const char* corpus = std::getenv("FUZZ_CORPUS");
  for (size_t i = 0; corpus != nullptr && i < chosen->seeds.size(); ++i)
    replace_file(corpus + ("/seed-" + std::to_string(i)), chosen->seeds[i]);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* bytes, size_t size) {
  try {
    chosen->read({bytes, size});
  } catch (const accelbench::UsageError&) {
    return 0;
  }
  return 0;
}
