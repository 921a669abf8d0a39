import json
import os
import pty
import re
import shlex
import subprocess

import pytest
from conftest import PROGRAM, ROOT

GEMM = "kernel.gemm --set m=64 --set n=48 --set k=32"


def test_quick_is_the_default_and_covers_transfers_kernels_and_inference(tool):
    done = tool.call("run", "--backend", "cpu")
    assert done.returncode == 0, done.stderr
    (tool.out,) = (tool.folder / "runs").iterdir()
    assert {r["benchmark"] for r in tool.records()} >= {
        *(f"transfer.{name}" for name in ["h2d", "d2h", "duplex", "peer"]),
        *(f"kernel.{name}" for name in ["memory", "launch", "gemm", "rmsnorm", "gelu_mul"]),
        *("kernel.attention", "pi0.infer", "llm.infer", "soak"),
    }
    for record in tool.records():
        if record["benchmark"] == "transfer.peer":
            assert (record["status"], record["optional"]) == ("unsupported", True)
        else:
            assert record["status"] == "passed"
            assert record["check"]["compared"] > 0
    assert done.stdout.isascii()
    assert "\033" not in done.stdout + done.stderr
    assert "unsupported" not in done.stdout + done.stderr
    assert "transfer.peer" not in done.stdout
    tested, correct, speed, following, _ = done.stdout.splitlines()[-5:]
    assert tested.startswith(f"Tested:  {len(tool.records()) - 1} cases")
    assert correct.startswith("Correct: yes.")
    assert speed.startswith("Speed:   not rated. accelbench has no expected speeds for CPUs")
    assert following.startswith("Next:    accelbench run --resume")


def test_the_next_command_runs_as_printed(tool):
    def follow(printed):
        command = re.search("^Next: +accelbench (.*)", printed, re.MULTILINE)[1]
        done = tool.call(*shlex.split(command.replace("NEW_RUN", "out")))
        assert done.returncode in (0, 3), done.stderr
        return done.stdout

    again = follow(tool.run(GEMM).stdout)
    assert len(tool.records()) == 5
    assert "Speedup" in follow(again)


@pytest.mark.parametrize(
    ("words", "code", "line"),
    [
        ("--inject corrupt", 1, "Correct: no. 1 case gave a wrong result."),
        ("--inject crash", 1, "Correct: unknown. 1 case ended in an error."),
        ("--set dtype=tf32", 3, "Correct: unknown. Nothing was checked."),
    ],
)
def test_a_run_that_proves_nothing_does_not_say_yes(tool, words, code, line):
    printed = tool.run(f"{GEMM} {words}", code=code).stdout
    assert f"{line}\nSpeed:   unknown." in printed
    assert "Next:    accelbench doctor" in printed


def test_a_record_holds_every_parameter_and_consistent_figures(tool):
    tool.run(GEMM)
    (record,) = tool.records()
    assert record["params"] == {"m": 64, "n": 48, "k": 32, "dtype": "bf16", "duration": 0}
    time = record["metrics"]["time"]["value"]
    assert time == pytest.approx(record["percentiles"]["p50"])
    assert min(record["samples"]) <= time <= max(record["samples"])
    assert record["metrics"]["throughput"]["value"] == pytest.approx(2 * 64 * 48 * 32 / time / 1e12)
    assert record["ceiling"]["value"] is None
    assert "not in devices.json" in record["ceiling"]["reason"]
    assert record["timing"]["cache"] == "hot"


def test_run_json_describes_the_run_and_keeps_no_secret(tool):
    tool.run(GEMM, env={"OMP_NUM_THREADS": "1", "NCCL_API_KEY": "hunter2"})
    text = (tool.out / "run.json").read_text()
    manifest = json.loads(text)
    assert manifest["command"][1:3] == ["run", "kernel.gemm"]
    assert manifest["plan"]["cases"][0]["params"] == tool.records()[0]["params"]
    (host,) = manifest["hosts"]
    assert host["name"] == tool.records()[0]["host"]
    assert host["environment"]["OMP_NUM_THREADS"] == "1"
    assert os.path.exists(host["libraries"][0]["path"])
    assert "hunter2" not in text


def test_a_secret_inside_a_value_is_hidden_and_harmless_settings_are_kept(tool):
    kept = {
        "NCCL_IB_PKEY": "0x8001",
        "LIBTPU_INIT_ARGS": "--xla_disable_hlo_passes=a,b --depth 2",
        "CUDA_CACHE_PATH": "/home/keyes/tokenizer:/opt",
    }
    cut = {
        "XLA_FLAGS": ("--fast --auth_token=", "hunter2 --more"),
        "UCX_OPTIONS": ("a=1,Password=", "'two hunter2'"),
        "FI_ARGS": ("--api-key ", "hunter2"),
        "NCCL_STORE": ("redis://", "me:hunter2@host:1"),
    }
    tool.run(GEMM, env=kept | {name: "".join(parts) for name, parts in cut.items()})
    (host,) = json.loads((tool.out / "run.json").read_text())["hosts"]
    expected = kept | {name: start + "<hidden>" for name, (start, _) in cut.items()}
    assert {name: host["environment"][name] for name in expected} == expected
    assert not [path for path in tool.out.iterdir() if "hunter2" in path.read_text()]


def test_each_case_runs_on_each_device_in_each_launch(tool):
    tool.run(GEMM + " --set dtype=fp32,bf16 --devices 0,2 --launches 2")
    seen = [(r["params"]["dtype"], r["device"]["index"], r["launch"]) for r in tool.records()]
    assert seen == [(t, d, n) for n in (0, 1) for t in ("fp32", "bf16") for d in (0, 2)]
    assert all(r["device"]["simulated"] for r in tool.records())


def test_a_duration_adds_the_sustained_rate(tool):
    tool.run(GEMM + " --set duration=300ms")
    assert tool.records()[0]["metrics"]["sustained_throughput"]["value"] > 0


@pytest.mark.parametrize(
    "line",
    [
        "kernel.rmsnorm --set rows=9 cols=130 pass=both gain=one_plus residual=true",
        "kernel.gelu_mul --set rows=9 cols=130 pass=both activation=silu dtype=fp32",
        "kernel.attention --set queries=70 heads=2 head_size=72 prefix=20 pass=both",
        "kernel.launch --set path=stream,graph",
        "--set size=1 kernel.memory",
    ],
)
def test_kernel_options(tool, line):
    tool.run(line)
    assert set(tool.statuses()) == {"passed"}


def test_a_required_case_that_is_unsupported_exits_3(tool):
    done = tool.run(GEMM + " --set dtype=tf32,fp32", code=3)
    assert tool.statuses() == ["unsupported", "passed"]
    assert "no tf32" in done.stdout
    assert "1 of 2 required passed" in done.stdout


def test_cases_chosen_by_a_prefix_are_optional(tool):
    tool.run("transfer --set size=4KiB")
    assert sorted(tool.statuses()) == ["passed", "passed", "passed", "unsupported"]


def test_a_failure_wins_over_incomplete(tool):
    tool.run(GEMM + " --set dtype=tf32,fp32 --inject corrupt", code=1)


def test_dry_run_lists_the_cases_and_writes_nothing(tool):
    done = tool.run("pcie-single-chip --devices 0,1 --set size=1MiB,3MiB --dry-run")
    assert len(re.findall(r"^transfer\.h2d ", done.stdout, re.MULTILINE)) == 16
    assert "size=3MiB" in done.stdout
    assert not list(tool.folder.iterdir())


@pytest.mark.parametrize("suite", sorted(path.stem for path in (ROOT / "suites").iterdir()))
def test_shipped_suites_plan(tool, suite):
    assert "Dry run" in tool.run(suite + " --dry-run").stdout


@pytest.mark.parametrize("suite", sorted(ROOT.glob("tools/targets/*.yaml")), ids=lambda it: it.stem)
def test_the_suites_of_the_speed_targets_plan(tool, suite):
    assert "Dry run" in tool.call("run", suite, "--dry-run", "--card", "H200").stdout


def test_the_trace_is_a_separate_pass_with_host_and_device_spans(tool):
    tool.run("transfer.h2d kernel.rmsnorm --set size=1MiB rows=8 cols=64 --trace")
    assert tool.statuses() == ["passed", "passed"]
    assert all(len(record["samples"]) > 3 for record in tool.records())
    events = json.loads((tool.out / "trace.json").read_text())["traceEvents"]
    spans = [event for event in events if event["ph"] == "X"]
    names = {(span["cat"], span["name"]) for span in spans}
    assert {("host", "timing"), ("copy", "host to device"), ("kernel", "rms_norm")} <= names
    case = next(span for span in spans if span["name"].startswith("kernel.rmsnorm"))
    for span in spans:
        if span["name"] == "rms_norm":
            assert case["ts"] <= span["ts"] <= span["ts"] + span["dur"] <= case["ts"] + case["dur"]


def test_a_terminal_gets_a_progress_bar_and_colour(tool):
    ours, theirs = pty.openpty()
    env = {"TERM": "xterm"}
    with subprocess.Popen([PROGRAM, *tool.run_words(GEMM)], stdout=theirs, stderr=theirs, env=env):
        os.close(theirs)
        shown = b""
        while b"Results:" not in shown:
            shown += os.read(ours, 4096)
    os.close(ours)
    assert "──── 0/1".encode() in re.sub(rb"\033\[\d*m", b"", shown)
    assert b"\033[32mpassed" in shown


def test_a_library_that_prints_cannot_corrupt_the_results(tool):
    done = tool.run(GEMM, env={"OMP_DISPLAY_ENV": "true"})
    assert "OPENMP DISPLAY ENVIRONMENT" in done.stderr
    assert "OPENMP DISPLAY" not in done.stdout
    assert tool.statuses() == ["passed"]


def test_list_shows_defaults_suites_and_back_ends(tool):
    listed = json.loads(tool.call("list", "--json").stdout)
    h2d = next(b for b in listed["benchmarks"] if b["name"] == "transfer.h2d")
    assert {p["name"]: p["default"] for p in h2d["parameters"]}["size"] == 256 << 20
    assert {"quick", "kernels", "pcie-single-vm"} <= {suite["name"] for suite in listed["suites"]}
    for backend in listed["backends"]:
        assert backend["devices"] if backend["available"] else backend["problem"]
    text = tool.call("list", "kernel.gemm").stdout
    assert "dtype=bf16" in text
    assert "transfer" not in text
