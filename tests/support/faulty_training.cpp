// Faults that strike training. ROWS is the timed model's tokens, which spares the self-test.

#include <mpi.h>

#include <algorithm>
#include <cmath>

#include "support/faulty_device.hpp"

namespace faulty {
namespace {

/// The tiny Llama's q/k/v and gate/up products give zero, so that no block adds anything.
const ProductFault kNoBlocks("no-blocks", [](const Product& product) {
  if (product.m != setting("ROWS", -1) || product.a_transposed || !product.b_transposed ||
      product.k != 256 || (product.n != 512 && product.n != 1536))
    return false;
  product.fill(0);
  return true;
});

/// On rank BAD, every eighth row of every product has the wrong sign.
const ProductFault kBadRank("bad-rank", [](const Product& product) {
  const int64_t rows = setting("ROWS", -1);
  if ((product.m != rows && product.k != rows) || rank() != setting("BAD", 0)) return false;
  for (int64_t row = 0; row < product.m; row += 8) {
    for (int64_t column = 0; column < product.n; ++column) product.at(row, column) *= -1;
  }
  return true;
});

/// On rank BAD, calls FROM to TO of the product M x N x K are wrong: every element has the wrong
/// sign, or if AT is given only that one is off, by a sixteenth. With NAN they give NaN.
const ProductFault kOneShape("one-shape", [](const Product& product) {
  if (product.m != setting("M", -1) || product.n != setting("N", -1) ||
      product.k != setting("K", -1) || rank() != setting("BAD", 0))
    return false;
  static int64_t calls = 0;
  if (const int64_t call = calls++; call < setting("FROM", 0) || call >= setting("TO", INT64_MAX))
    return false;
  if (setting("NAN", 0) != 0) {
    product.fill(NAN);
  } else if (const int64_t at = setting("AT", -1); at >= 0) {
    product.c[at] *= 1.0625F;
  } else {
    std::transform(product.c, product.c + product.m * product.n, product.c, std::negate{});
  }
  return true;
});

}  // namespace
}  // namespace faulty

/// Under `no-scatter`, from call FROM on, a rank keeps its own fp32 gradient and gets no other.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int MPI_Reduce_scatter_block(const void* from, void* to, int count, MPI_Datatype type,
                                        MPI_Op op, MPI_Comm ranks) {
  static auto* const real = reinterpret_cast<decltype(MPI_Reduce_scatter_block)*>(
      faulty::wrapped("libmpi.so.40", "PMPI_Reduce_scatter_block"));
  static int64_t calls = 0;
  if (!faulty::is_planted("no-scatter") || calls++ < faulty::setting("FROM", 0))
    return real(from, to, count, type, op, ranks);
  faulty::note_strike();
  std::copy_n(static_cast<const float*>(from) + count * faulty::rank(), count,
              static_cast<float*>(to));
  return MPI_SUCCESS;
}

/// Under `bad-gather`, from long call FROM on, one bit of what arrives is flipped.
// NOLINTNEXTLINE(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
extern "C" int MPI_Allgather(const void* from, int sent, MPI_Datatype sent_type, void* to,
                             int count, MPI_Datatype type, MPI_Comm ranks) {
  static auto* const real =
      reinterpret_cast<decltype(MPI_Allgather)*>(faulty::wrapped("libmpi.so.40", "PMPI_Allgather"));
  const int status = real(from, sent, sent_type, to, count, type, ranks);
  static int64_t calls = 0;
  if (faulty::is_planted("bad-gather") && count > 100'000 &&
      calls++ >= faulty::setting("FROM", 0)) {
    faulty::note_strike();
    *static_cast<unsigned char*>(to) ^= 1;
  }
  return status;
}
