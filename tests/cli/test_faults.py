import contextlib
import json
import os
import pathlib
import resource
import signal
import time

import pytest

TWO_CASES = "kernel.memory --set size=4KiB,8KiB"
# The second case lasts long enough to be interrupted.
SLOW_SECOND = "kernel.gemm --set m=32 n=32 k=32 duration=0,2,0.01"


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


def worker_of(process):
    for stat in pathlib.Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            if int(stat.read_text().rsplit(")", 1)[1].split()[1]) == process.pid:
                return int(stat.parent.name)
    return None


def is_gone(pid):
    try:
        return pathlib.Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[0] == "Z"
    except OSError:
        return True


def start_and_reach_second_case(tool):
    process = tool.start(SLOW_SECOND)
    assert process.stderr.readline().startswith("[1/3]")
    return process, wait_for(lambda: worker_of(process))


@pytest.mark.parametrize(
    "line",
    [
        "transfer.h2d --set size=1,1MiB memory=pageable mode=standard,chunked",
        "transfer.d2h transfer.duplex transfer.peer --devices 0,1 --set size=12",
        "kernel.memory kernel.launch --set size=1MiB",
        "kernel.gemm --set m=700 n=700 k=700",
        "kernel.rmsnorm kernel.gelu_mul --set rows=16 cols=256 pass=forward,both",
        "kernel.attention --set queries=64 heads=2 pass=forward,both",
    ],
)
def test_one_flipped_bit_fails_the_case(tool, line):
    done = tool.run(line + " --inject corrupt", code=1)
    assert "FAILED" in done.stdout
    for record in tool.records():
        assert (record["status"], record["injected"], record["metrics"]) == (
            "failed",
            "corrupt",
            {},
        )


def test_a_new_benchmark_passes_and_then_fails_on_a_planted_bit(tool):
    """Any of one rank that `quick` lacks is new. One that it has keeps this test at work."""
    tested = set(tool.run("quick --dry-run").stdout.split()) - {"kernel.gelu_mul"}
    entries = []
    for benchmark in json.loads(tool.call("list", "--json").stdout)["benchmarks"]:
        if benchmark["on_all_ranks"] or benchmark["name"] in tested:
            continue
        small = {
            each["name"]: min(each["default"], max(each["minimum"], 256))
            for each in benchmark["parameters"]
            if each["type"] in ["integer", "size"] and isinstance(each["default"], int)
        }
        entries.append({"name": benchmark["name"], "params": small})
    suite = tool.suite(json.dumps({"benchmarks": entries}))
    tool.run(suite)
    tool.out = tool.folder / "planted"
    tool.run(suite + " --inject corrupt", code=1)
    assert set(tool.statuses()) == {"failed"}


@pytest.mark.parametrize(("fault", "cause"), [("crash", "signal 11"), ("hang@0", "timeout of 2 s")])
def test_a_crash_or_hang_costs_one_case(tool, fault, cause):
    tool.run(f"{TWO_CASES} --inject {fault} --timeout 2", code=1)
    first, second = tool.records()
    assert (first["status"], second["status"]) == ("error", "passed")
    for fact in (cause, first["host"], "rank 0", "phase 'timing'"):
        assert fact in first["reason"]
    assert first["injected"] == fault.split("@")[0]
    assert "injected" not in second


@pytest.mark.parametrize(
    "line", ["kernel.memory --set size=32MiB", "transfer.h2d --set size=32MiB"]
)
def test_slow_really_slows_and_still_passes(tool, line):
    tool.run(line)
    (healthy,) = tool.records()
    tool.out = tool.folder / "slow"
    tool.run(line + " --inject slow:2000")
    (slowed,) = tool.records()
    assert slowed["injected"] == "slow:2000"
    assert slowed["metrics"]["time"]["value"] > 3 * healthy["percentiles"]["min"]


def test_a_killed_worker_is_named_and_the_rest_run(tool):
    process, worker = start_and_reach_second_case(tool)
    os.kill(worker, signal.SIGKILL)
    process.communicate(timeout=60)
    assert process.returncode == 1
    assert tool.statuses() == ["passed", "error", "passed"]
    assert "signal 9" in tool.records()[1]["reason"]
    tool.run("--resume", code=1)  # a fault is never retried away
    assert len(tool.records()) == 3


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_run_leaves_no_process_and_resumes(tool, stop):
    process, worker = start_and_reach_second_case(tool)
    process.send_signal(stop)
    process.communicate(timeout=60)
    assert process.returncode == (-stop if stop == signal.SIGKILL else 3)
    wait_for(lambda: is_gone(worker))
    (finished,) = tool.records()
    tool.run(SLOW_SECOND + " --resume")
    assert tool.records()[0] == finished
    assert [record["params"]["duration"] for record in tool.records()] == [0, 2, 0.01]


def test_a_full_disk_keeps_the_finished_records(tool):
    line = "kernel.gemm --set m=8 n=8 k=" + ",".join(map(str, range(1, 31)))
    # Room for one record with the most samples, but not for thirty with the fewest.
    limit = 28_000
    done = tool.run(
        line, code=2, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    )
    assert "--resume" in done.stderr
    assert 0 < len(tool.records()) < 30
    tool.run(line + " --resume")
    assert [record["params"]["k"] for record in tool.records()] == list(range(1, 31))


@pytest.mark.parametrize("cut", [1, 40])
def test_resume_mends_a_cut_last_line_and_keeps_unknown_fields(tool, cut):
    tool.run("kernel.memory --set size=4KiB,8KiB,16KiB")
    first, second, _ = tool.records()
    first["site"] = {"rack": 7}
    (tool.out / "results.jsonl").write_text(f"{json.dumps(first)}\n{json.dumps(second)}\n"[:-cut])
    tool.run("--resume")
    assert tool.records()[0] == first
    assert (tool.records()[1] == second) == (cut == 1)
    assert [record["params"]["size"] for record in tool.records()] == [4096, 8192, 16384]


def test_resume_refuses_another_plan_or_a_damaged_file(tool):
    tool.run(TWO_CASES)
    results = tool.out / "results.jsonl"
    before = results.read_text()
    assert "size=8192" in tool.run("kernel.memory --set size=4KiB,9KiB --resume", code=2).stderr
    assert "launches" in tool.run("--launches 2 --resume", code=2).stderr
    assert results.read_text() == before
    results.write_text("oops\n" + before)
    assert "results.jsonl:1" in tool.run("--resume", code=2).stderr
    assert results.read_text() == "oops\n" + before


def test_two_runs_cannot_share_a_folder(tool):
    process, _ = start_and_reach_second_case(tool)
    assert "another accelbench" in tool.run("--resume", code=2).stderr
    process.terminate()
    process.communicate(timeout=60)
