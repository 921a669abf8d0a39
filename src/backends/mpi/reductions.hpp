#pragma once

#include <mpi.h>

#include "device/exchange.hpp"

namespace accelbench::mpi {

struct Reducer {
  MPI_Datatype type;
  MPI_Op op;
};

/// An average is a sum here, which `divide` finishes. Throws Unsupported.
Reducer reducer_for(DType dtype, Reduction reduction);

void divide(void* values, int64_t count, DType dtype, int divisor);

}  // namespace accelbench::mpi
