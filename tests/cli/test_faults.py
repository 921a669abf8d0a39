import contextlib
import json
import os
import pathlib
import resource
import signal
import time

import pytest
from planting import planted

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
        assert record["failure"]["kind"] == "wrong_data"


@pytest.mark.parametrize(
    ("line", "suspects"),
    [
        ("transfer.h2d --set size=1MiB devices=3", 1),
        ("soak --set duration=1 size=8MiB", 1),
        ("transfer.peer --set size=1MiB", 0),
    ],
)
def test_of_several_devices_only_one_with_wrong_data_of_its_own_is_a_suspect(tool, line, suspects):
    tool.run(line + " --devices 1-3 --inject corrupt --launches 2", code=1)
    for record in tool.records():
        assert [rank["device"]["index"] for rank in record["ranks"]] == [1, 2, 3]
        assert len(record["failure"]["suspects"]) == suspects
        for position in record["failure"]["suspects"]:
            assert f"device {position + 1}" in record["reason"]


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
    assert first["failure"] == {"kind": first["injected"], "suspects": []}
    assert not {"injected", "failure"} & set(second)
    tool.run("--resume", code=1)  # a fault is never retried away
    assert len(tool.records()) == 2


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


@pytest.mark.parametrize(
    ("stop", "passed"),
    [(signal.SIGTERM, 1), (signal.SIGINT, 1), (signal.SIGHUP, 1), (signal.SIGKILL, 2)],
)
def test_a_worker_that_is_stopped_or_killed_leaves_no_error_and_runs_again(tool, stop, passed):
    process, worker = start_and_reach_second_case(tool)
    os.kill(worker, stop)
    assert f"signal {stop.value}" in process.communicate(timeout=60)[1]
    assert (process.returncode, tool.statuses()) == (3, ["passed"] * passed)
    tool.run("--resume")
    assert tool.statuses() == ["passed"] * 3


def test_a_missing_library_accuses_no_card(tool):
    line = "kernel.gemm --set m=8 n=8 k=24,32 dtype=fp32"
    assert "status 127" in tool.run(line, code=3, env=planted("missing-symbol", k=24)).stderr
    assert tool.statuses() == ["passed"]
    tool.run("--resume")
    assert tool.statuses() == ["passed"] * 2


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
    assert results.read_text() == before
    results.write_text("oops\n" + before)
    assert "results.jsonl:1" in tool.run("--resume", code=2).stderr
    assert results.read_text() == "oops\n" + before


def manifest_of(tool):
    return json.loads((tool.out / "run.json").read_text())


def test_resume_adds_launches_to_the_same_run_and_takes_none_away(tool):
    tool.run(TWO_CASES)
    run_id = manifest_of(tool)["run_id"]
    tool.run("--resume --launches 3")
    assert [record["launch"] for record in tool.records()] == [0, 0, 1, 1, 2, 2]
    assert {record["run_id"] for record in tool.records()} == {run_id}
    now = time.strftime("%FT%TZ", time.gmtime())
    assert all(manifest_of(tool)["started"] <= each["time"] <= now for each in tool.records())
    assert "has 3 launches" in tool.run("--resume --launches 2", code=2).stderr
    assert (manifest_of(tool)["plan"]["launches"], manifest_of(tool)["run_id"]) == (3, run_id)
    tool.out = tool.folder / "other"
    tool.run(TWO_CASES)
    assert manifest_of(tool)["run_id"] != run_id


def test_a_run_keeps_its_profile_until_resume_is_given_another(tool):
    texts = {name: f"models: [{{names: Model {name}, reason: ours}}]\n" for name in "ab"}
    for name, text in texts.items():
        tool.suite(text, name)
    for line, kept in [
        (f"{TWO_CASES} --profile a", "a"),
        ("--resume", "a"),
        ("--resume --profile b", "b"),
    ]:
        assert f"Model {kept}" in tool.call(*tool.run_words(line)).stdout
        assert manifest_of(tool)["profile"] == {"path": kept, "text": texts[kept]}
        (tool.folder / kept).unlink(missing_ok=True)


def test_two_runs_cannot_share_a_folder(tool):
    process, _ = start_and_reach_second_case(tool)
    assert "another accelbench" in tool.run("--resume", code=2).stderr
    process.terminate()
    process.communicate(timeout=60)
