import re

import pytest


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("transfer.h2e", "did you mean 'transfer.h2d'"),
        ("gemm", "did you mean 'kernel.gemm'"),
        ("quik", "did you mean 'quick'"),
        ("missing.yaml", "no suite file 'missing.yaml'"),
        ("transfer.h2d --set szie=1", "did you mean 'size'"),
        ("transfer.h2d --set mode=chunkd", "did you mean 'chunked'"),
        ("pcie", "did you mean 'pcie-single-vm'"),
        ("matmul", "'matmul' (valid: accept, "),
        ("kernel.gemm --set size=1", "'size' (valid: dtype, duration, k, m, n)"),
        ("kernel.gemm --set dtype=int8", "'int8' (valid: bf16, "),
        ("--json", "'--json' (valid: --help, "),
        ("kernel.gemm dtype=fp8", "write --set dtype=fp8"),
        ("soak kernel.gemm --set saok.duration=1", "did you mean 'soak'"),
        ("soak kernel.gemm --set soak.m=1", "unknown parameter 'm' (valid: devices, "),
        ("transfer.h2d --set size", "KEY=VALUE"),
        ("transfer.h2d --set size=", "needs a value"),
        ("transfer.h2d --set size=0", "from 1 to 32GiB"),
        ("transfer.h2d --set size=33GiB", "from 1 to 32GiB"),
        ("transfer.h2d --set size=1G", "not a size"),
        ("transfer.h2d --set size=1 --set size=2", "set twice"),
        ("transfer.h2d --set devices=al", "did you mean 'all'"),
        ("kernel.attention --set heads=6 kv_heads=4", "multiple of kv_heads"),
        ("kernel.gemm --set m=2147483647 n=2147483647", "cannot fit in any memory"),
        ("kernel.gemm --set duration=10 --timeout 5", "leaves no time"),
        ("--devices 0,0", "named twice"),
        ("--devices -1", "--devices"),
        ("--devices GPU-1234", "matches 0 devices"),
        ("--launches 0", "--launches"),
        ("--timeout 0", "--timeout"),
        ("--inject crush", "did you mean 'crash'"),
        ("--inject slow", "percentage"),
        ("--inject hang@2", "no rank 2"),
        ("--dryrun", "did you mean '--dry-run'"),
        ("--resume", "no run to resume"),
    ],
)
def test_bad_usage_exits_2_before_anything_runs(tool, line, message):
    done = tool.run(line, code=2)
    assert message in done.stderr
    assert not done.stdout
    assert not list(tool.folder.iterdir())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["rnu"], "did you mean 'run'"),
        (["run", "--backend", "cdua"], "did you mean 'cuda'"),
        (["run", "--backend", "pjrt"], "pjrt back end is not available"),
        (["list", "kernel.gem"], "did you mean 'kernel.gemm'"),
        (["run", "--out"], "--out needs a value"),
        (["run", "--ranks", "1", "--ranks", "2"], "--ranks is given twice"),
        (["compare", "a"], "CANDIDATE is required; see accelbench compare --help"),
        (["help", "rnu"], "did you mean 'run'"),
        (["help", "submit", "slurn"], "did you mean 'slurm'"),
        (["report", "published:mori-mi300x", "--out", "r.pdf"], "no format ends in '.pdf'"),
        (["doctor", "c"], "'c' is one argument too many"),
        ([], "Usage"),
    ],
)
def test_bad_commands(tool, words, message):
    done = tool.call(*words)
    assert done.returncode == 2
    assert message in done.stderr


def test_a_mistake_late_in_a_suite_stops_the_earlier_entries_too(tool):
    name = tool.suite(
        "benchmarks:\n  - kernel.launch\n  - name: transfer.h2d\n    params:\n      memory: pined\n"
    )
    assert (
        "suite.yaml:5: unknown memory 'pined'; did you mean 'pinned'?"
        in tool.run(name, code=2).stderr
    )
    assert not tool.out.exists()


def test_a_lone_case_that_cannot_fit_exits_2_with_both_amounts(tool):
    done = tool.run("kernel.memory --set size=100TiB", code=2)
    assert re.search(r"needs 200\.0 TiB of host memory, and [\d.]+ .iB is free", done.stderr)
    assert not tool.out.exists()


def test_within_a_sweep_it_is_unsupported(tool):
    tool.run("kernel.memory --set size=100TiB,4KiB", code=3)
    assert tool.statuses() == ["unsupported", "passed"]


def test_an_existing_folder_is_never_overwritten(tool):
    tool.run("kernel.memory --set size=4KiB")
    before = {path: path.read_bytes() for path in tool.out.iterdir()}
    assert "--resume" in tool.run("kernel.launch", code=2).stderr
    assert {path: path.read_bytes() for path in tool.out.iterdir()} == before
