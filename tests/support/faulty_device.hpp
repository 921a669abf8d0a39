#pragma once

// A mock of faulty hardware for the cpu back end. Loaded with LD_PRELOAD, it wraps the program's
// calls of BLAS and MPI, and spoils some of them. The variable FAULT names the fault.

#include <cstdint>
#include <functional>
#include <string>

namespace faulty {

/// One call of `cblas_sgemm`, whose result has just been written.
struct Product {
  bool a_transposed;
  bool b_transposed;
  int64_t m, n, k;
  const float* a;
  float* c;
  int64_t row_stride;

  float& at(int64_t row, int64_t column) const { return c[row * row_stride + column]; }
  void fill(float value) const;
};

/// Define one at namespace scope to add a fault. `strike` returns whether it spoilt the product.
struct ProductFault {
  ProductFault(const char* name, std::function<bool(const Product&)> strike) noexcept;
};

bool is_planted(const char* name);
/// A whole number from the environment.
int64_t setting(const char* name, int64_t otherwise);
int64_t rank();
/// Leaves the file `struck` in the working folder, so that a test knows that its fault happened.
void note_strike();

/// The library's own function, by its name.
void* wrapped(const char* library, const char* name);

}  // namespace faulty
