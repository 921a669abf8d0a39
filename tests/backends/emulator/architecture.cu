#include "backends/emulator/emulator.hpp"

const accelbench::emulator::Architecture& accelbench::emulator::architecture() {
#ifdef __gfx942__
  return kGfx942;
#else
  return kGfx950;
#endif
}
