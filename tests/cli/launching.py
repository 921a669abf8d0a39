"""What the tests of several ranks share."""

import contextlib
import pathlib
import shutil

import pytest
from conftest import BUILD

needs_mpi = pytest.mark.skipif(
    not (shutil.which("mpirun") and (BUILD / "lib/accelbench/mpi.so").exists()),
    reason="Open MPI is not installed, or the build has no plug-in for it",
)

MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
for setting in ["plm_rsh_agent false", "oob_tcp_if_include lo", "pml ob1", "btl self,vader"]:
    MPIRUN += ["--mca", *setting.split()]


def mpirun(ranks):
    return [*MPIRUN, "-n", str(ranks)]


def processes_in(folder):
    """The environment of each live process that works in the folder, by its id."""
    found = {}
    for process in pathlib.Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "cwd").readlink() == folder:
                found[int(process.name)] = (process / "environ").read_bytes().split(b"\0")
    return found


def value(entry, metric):
    return entry["metrics"][metric]["value"]
