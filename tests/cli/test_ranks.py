import json
import os
import signal
import subprocess

import pytest
from conftest import PROGRAM
from launching import mpirun, needs_mpi, processes_in
from test_faults import wait_for

TWO_CASES = "collective.all_reduce --set size=8,64"
FAULTS = [("crash@2", "signal 11"), ("hang@2", "timeout of 4 s")]


def assert_blamed(record, *facts):
    assert record["status"] == "error"
    assert record["reason"].count("rank ") == 1
    for fact in ("rank 2 (host ", *facts):
        assert fact in record["reason"]


def start_and_reach_second_case(tool, prefix=(), options=""):
    """The cases after the first last long enough to be interrupted."""
    line = "collective.pairs --timeout 15 --set size=8,16MiB,16 " + options
    process = subprocess.Popen(
        [*prefix, PROGRAM, *tool.run_words(line)],
        cwd=tool.folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    assert process.stderr.readline().startswith("[1/3]")
    return process


def process_of_rank_2(tool):
    (found,) = [
        number
        for number, variables in processes_in(tool.folder).items()
        if b"OMPI_COMM_WORLD_RANK=2" in variables
    ]
    return found


@needs_mpi
@pytest.mark.parametrize(("fault", "cause"), FAULTS)
def test_a_fault_names_its_rank_and_costs_one_case(tool, fault, cause):
    tool.run(f"{TWO_CASES} --ranks 4 --inject {fault} --timeout 4", code=1)
    assert not processes_in(tool.folder)
    first, second = tool.records()
    assert_blamed(first, cause, "phase 'timing'")
    assert (first["injected"], second["status"]) == (fault, "passed")
    (finding,) = json.loads(tool.call("diagnose", "out", "--json").stdout)["findings"]
    assert finding["device"] == 2


@needs_mpi
@pytest.mark.parametrize(
    ("stop", "cause"), [(signal.SIGKILL, "without warning"), (signal.SIGSTOP, "stopped answering")]
)
def test_a_killed_or_frozen_rank_is_named(tool, stop, cause):
    process = start_and_reach_second_case(tool, options="--ranks 3")
    os.kill(process_of_rank_2(tool), stop)
    process.communicate(timeout=100)
    assert (process.returncode, processes_in(tool.folder)) == (1, {})
    assert tool.statuses() == ["passed", "error", "passed"]
    assert_blamed(tool.records()[1], cause)


@needs_mpi
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_leaves_no_rank_and_resumes_with_as_many(tool, stop):
    process = start_and_reach_second_case(tool, options="--ranks 3")
    process.send_signal(stop)
    process.communicate(timeout=60)
    wait_for(lambda: not processes_in(tool.folder))
    assert "3 ranks" in tool.run("--resume --ranks 2", code=2).stderr
    tool.run("--resume")
    assert [len(record["ranks"]) for record in tool.records()] == [3, 3, 3]


@needs_mpi
@pytest.mark.parametrize(("fault", "cause"), FAULTS)
def test_a_fault_ends_a_launchers_run_and_resume_goes_on(tool, fault, cause):
    done = tool.run(f"{TWO_CASES} --inject {fault} --timeout 4", code=1, prefix=mpirun(4))
    assert "--resume" in done.stdout
    wait_for(lambda: not processes_in(tool.folder))
    (first,) = tool.records()
    assert_blamed(first, cause)
    tool.run("--resume", code=1, prefix=mpirun(4))
    assert tool.statuses() == ["error", "passed"]
    assert sorted(os.listdir(tool.out)) == ["report.html", "results.jsonl", "run.json"]


@needs_mpi
@pytest.mark.parametrize("launched", [False, True])
def test_each_rank_measures_its_own_device_and_has_a_track(tool, launched):
    line = "kernel.memory collective.broadcast --set size=4KiB --launches 2 --trace"
    done = tool.run(line, prefix=mpirun(2)) if launched else tool.run(line + " --ranks 2")
    assert done.stdout.count("PASSED") == 1
    assert "\x1b" not in done.stdout
    assert [(each["benchmark"], each["device"]["index"]) for each in tool.records()] == [
        ("kernel.memory", 0),
        ("kernel.memory", 1),
        ("collective.broadcast", 0),
    ] * 2
    manifest = json.loads((tool.out / "run.json").read_text())
    assert [rank["device"] for rank in manifest["plan"]["ranks"]] == [0, 1]
    assert "MPI" in [library["name"] for library in manifest["hosts"][0]["libraries"]]

    events = json.loads((tool.out / "trace.json").read_text())["traceEvents"]
    names = {each["pid"]: each["args"]["name"] for each in events if each["name"] == "process_name"}
    assert sorted(name.split(":")[0] for name in names.values()) == ["rank 0", "rank 1"]
    assert {each["pid"] for each in events if each["name"] == "broadcast"} == set(names)


def test_a_fault_in_a_case_of_one_device_strikes_only_its_rank(tool):
    tool.run("kernel.memory --set size=4KiB --ranks 4 --inject crash@2", code=1)
    assert tool.statuses() == ["passed", "passed", "error", "passed"]
    assert "rank 2" in tool.records()[2]["reason"]


@pytest.mark.parametrize(
    "variables",
    [
        {"OMPI_COMM_WORLD_SIZE": "16", "OMPI_COMM_WORLD_RANK": "0"},
        {"SLURM_STEP_NUM_TASKS": "16", "SLURM_PROCID": "3"},
        # Another MPI's launcher: ours starts, and finds itself alone.
        pytest.param(
            {
                "PMI_SIZE": "16",
                "PMI_RANK": "0",
                "OMPI_MCA_ess_singleton_isolated": "1",
                "OMPI_MCA_pml": "ob1",
                "OMPI_MCA_btl": "self",
            },
            marks=needs_mpi,
        ),
    ],
)
def test_a_launcher_that_says_16_ranks_to_a_group_of_1_is_refused(tool, variables):
    done = tool.run(TWO_CASES, code=2, env=variables)
    assert "says 16 ranks" in done.stderr
    assert "has 1" in done.stderr
    assert not tool.out.exists()


@needs_mpi
def test_a_batch_script_is_not_a_launcher(tool):
    batch = {"SLURM_NTASKS": "16", "SLURM_PROCID": "0", "SLURM_JOBID": "7", "ENVIRONMENT": "BATCH"}
    tool.run(TWO_CASES + " --ranks 2", env=batch)


@needs_mpi
@pytest.mark.parametrize(
    ("line", "message"),
    [("--ranks 3", "the launcher started 2"), ("--set sise=8", "did you mean 'size'")],
)
def test_a_launchers_ranks_all_leave_when_the_run_is_refused(tool, line, message):
    done = tool.run("collective.all_reduce " + line, code=2, prefix=mpirun(2))
    assert done.stderr.count(message) == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--ranks 0", "--ranks"),
        ("--ranks 4 --inject hang@4", "ranks 0 to 3"),
        ("--set ranks=4", "--ranks"),
        ("--ranks 2", "needs MPI"),
        ("--ranks 5000", "one host may start"),
    ],
)
def test_bad_ranks_are_refused_before_anything_is_written(tool, line, message):
    assert message in tool.run("collective.all_reduce " + line, code=2, env={"PATH": ""}).stderr
    assert not tool.out.exists()


@needs_mpi
@pytest.mark.skipif(
    os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") > 500 << 30,
    reason="this host has room for the case",
)
def test_what_the_ranks_of_a_host_need_is_added_up(tool):
    done = tool.run("collective.all_reduce --ranks 4 --set size=64GiB", code=2)
    assert "needs 512" in done.stderr
    assert not tool.out.exists()
