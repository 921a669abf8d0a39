#pragma once

#include <string>
#include <vector>

// Open MPI keeps a file in /dev/shm for each rank until that rank or `mpirun` ends in good order,
// so a job that is killed leaves its memory taken. A mapping needs no name.
namespace accelbench::mpi {

/// Unlinks those that this process has mapped, and returns the ones that no other got to first.
std::vector<std::string> unlink_segments();

/// Makes empty files, because `MPI_Finalize` complains of any that it cannot unlink.
void restore_names(const std::vector<std::string>& paths);

}  // namespace accelbench::mpi
