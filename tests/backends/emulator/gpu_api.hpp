#pragma once

// As much of a runtime as the kernels' sources name. Its errors are exceptions.

#include "backends/emulator/emulator.hpp"

#define GPU(name) ::accelbench::emulator::api::name

namespace accelbench::emulator::api {

enum Error_t { Success };
enum MemcpyKind {};
using Stream_t = Stream*;
struct FuncAttributes {
  int ptxVersion;
};

inline Error_t GetLastError() { return Success; }
inline const char* GetErrorString(Error_t /*status*/) { return ""; }
inline const char* GetErrorName(Error_t /*status*/) { return ""; }
inline Error_t SetDevice(int /*device*/) { return Success; }
inline Error_t FuncGetAttributes(FuncAttributes* /*attributes*/, const void* /*kernel*/) {
  return Success;
}

void enqueue(Stream_t stream, const Launch& launch);

}  // namespace accelbench::emulator::api
