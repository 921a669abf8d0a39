#pragma once

#include <cmath>

#include "backends/cpu/arithmetic.hpp"
#include "backends/cpu/kernels.hpp"
#include "backends/cpu/scratch.hpp"

namespace accelbench::cpu {

/// A routine that calls `work(addresses, row, scratch)` for each row, on every core. Each thread
/// has `buffers` rows of scratch. `after(addresses)` follows the last row.
template <typename Work, typename After = void (*)(const Addresses&)>
Routine row_by_row(
    int64_t rows, int64_t buffers, int64_t length, Work work,
    After after = [](const Addresses&) {}) {
  return {{{"kernel", "native"}},
          [=, scratch = Scratch(buffers, length)](const Addresses& at) mutable {
#pragma omp parallel for schedule(static) \
    num_threads(scratch.threads()) if (rows * length > 1 << 14)
            for (int64_t row = 0; row < rows; ++row) work(at, row, scratch);
            after(at);
          }};
}

/// As ops::Reduce defines it.
float largest_magnitude(Elements tensor, int64_t count);

}  // namespace accelbench::cpu
