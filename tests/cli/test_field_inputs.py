"""Made-up files in `field/`, each for a fault that a real one showed, and their right results.

LeRobot's earlier tensor names are among the namings of test_pi0.py.
"""

import json
import pathlib

import pytest
from conftest import records_in
from importing import holds, places
from made_up import answer

FIELD = pathlib.Path(__file__).parent / "field"
ELMS = ["elm1", "elm2", "elm3", "elm4"]
WRENS = ["wren-0", "wren-1", "wren-2", "wren-3"]


def run_of(tool, name, out="out"):
    """A file of accelbench's own records is read as it is."""
    if '"schema"' in (FIELD / name).read_text():
        return str(FIELD / name)
    done = tool.call("import", str(FIELD / name), "--out", out)
    assert done.returncode in (0, 3), done.stderr
    return out


# The input, diagnose's exit code, the bad hosts, the undecided ones, and a text in the answer.
VERDICTS = [
    ("group-blame.log", 1, [], ELMS, "640 wrong values"),
    ("sb-failure-flag.jsonl", 1, ["wren-2"], [], "gpu_1_pass: 0"),
    ("nvb-host-line.txt", 1, ["larch3"], [], "larch5"),
    ("nvb-multinode.txt", 1, ["gannet2"], None, "multinode_device_to_device"),
    ("nvb-abort.txt", 1, ["larch1"], [], "cudaErrorIllegalAddress"),
    ("nvb-zero.txt", 3, [], ["larch1"], "gave 0"),
    ("cut-short.log", 3, [], ["birch07"], "ends before"),
    ("min-bw-failed.log", 1, [], ["birch07", "birch08"], "96.85 FAILED"),
    ("titan-stopped.log", 1, None, None, "Watchdog"),
    ("all-zero.jsonl", 3, [], WRENS, "gave 0"),
    ("soak-coverage.jsonl", 3, [], ["elm4"], "soak"),
    ("two-node-nic.log", 3, [], ELMS[:2], "NICs"),
    ("scale-untested.log", 3, [], None, "4 hosts"),
]


@pytest.mark.parametrize("row", VERDICTS, ids=lambda row: row[0])
def test_the_verdict(tool, row):
    name, code, bad, undecided, text = row
    profile = FIELD / (name.split(".")[0] + ".profile.yaml")
    options = ["--profile", str(profile)] if profile.exists() else []
    result = answer(tool, "diagnose", run_of(tool, name), *options, code=code)
    assert bad is None or result["bad_hosts"] == bad
    assert undecided is None or result["undecided_hosts"] == undecided
    assert text in json.dumps(result)


@pytest.mark.parametrize(
    ("name", "place"),
    [("sb-failure-flag.jsonl", ("wren-2", 1)), ("nvb-multinode.txt", ("gannet2", 2))],
)
def test_the_device_that_fails(tool, name, place):
    findings = answer(tool, "diagnose", run_of(tool, name), code=1)["findings"]
    assert {(f["host"], f["device"]) for f in findings if f["severity"] == "fail"} == {place}


@pytest.mark.parametrize(
    ("name", "status", "expected"),
    [
        ("sb-failure-flag.jsonl", "failed", [("wren-2", 1)]),
        ("nvb-abort.txt", "failed", [("larch1", 0)]),
        ("titan-stopped.log", "failed", [("unknown", 0)]),
        ("nvb-zero.txt", "inconclusive", [("larch1", 2)]),
    ],
)
def test_the_status(tool, name, status, expected):
    assert places(records_in(tool.folder / run_of(tool, name)), status) == expected


ALL_REDUCE = "collective.all_reduce"
LAST_ROW = [(ALL_REDUCE, {"size": 4 << 30, "ranks": 8}, {"bus_bandwidth": 476.1})]
EP = {"hidden": 7168, "topk": 8, "experts": 256, "scope": "internode"}
# The input, its number of records, and cases that are among them with their figures.
RECORDS = [
    (
        "nvb-multinode.txt",
        1,
        [("nvbandwidth.multinode_device_to_device_memcpy_read_ce", {"ranks": 8}, {})],
    ),
    ("split-groups.log", 3, [(ALL_REDUCE, {"ranks": 2, "groups": 8}, {"bus_bandwidth": 48.7})]),
    (
        "deepep-shape.log",
        2,
        [
            ("ep.normal", EP | {"tokens": 96}, {"dispatch_bandwidth": 17}),
            ("ep.normal", EP | {"tokens": 6144}, {"dispatch_bandwidth": 110}),
        ],
    ),
    ("titan-precision.log", 1, [("train.llama", {"dtype": "mxfp8"}, {})]),
    (
        "titan-shape.log",
        2,
        [
            ("train.llama", {"sequence": 8192, "tokens": 16384, "dp_shard": 8, "tp": 1}, {}),
            ("train.llama", {"sequence": 65536, "tokens": 65536}, {}),
        ],
    ),
    (
        "titan-tables.md",
        2,
        [
            ("train.llama", {"ranks": 8, "batch": 1}, {"throughput": 7410}),
            ("train.llama", {"ranks": 512, "batch": 2}, {"throughput": 5120}),
        ],
    ),
    ("ranks-unlisted.log", 2, [(ALL_REDUCE, {"ranks": 16}, {"bus_bandwidth": 376.9})]),
    ("wrong-collective.log", 2, [("collective.alltoallv", {}, {"bus_bandwidth": 178.2})]),
    ("titan-resume.log", 1, [("train.llama", {}, {"throughput": 17110})]),
    (
        "sb-units.jsonl",
        3,
        [
            ("superbench.cpu-memory-bw-latency", {}, {"bandwidth": 287.41}),
            ("superbench.cpu-stream", {}, {"bandwidth": 243.118}),
            ("superbench.cpu-hpl", {}, {"throughput": 3.1204}),
        ],
    ),
    (
        "in-place-only.log",
        2,
        [(ALL_REDUCE, {}, {"in_place_bus_bandwidth": 309.9, "bus_bandwidth": None, "time": None})],
    ),
    ("prefix-zone.log", 3, LAST_ROW),
    ("prefix-launcher.log", 3, LAST_ROW),
    ("cputime.log", 3, [(ALL_REDUCE, {}, {"bus_bandwidth": 476.1, "time": None})]),
    (
        "json-output.json",
        2,
        [
            (ALL_REDUCE, {"ranks": 4}, {"bus_bandwidth": 355.2}),
            (ALL_REDUCE, {"ranks": 4}, {"bus_bandwidth": 361.7}),
        ],
    ),
    ("nvb-chatter.json", 1, [("transfer.h2d", {}, {"bandwidth": 26.4181})]),
    ("nvb-no-sum.txt", 1, [("transfer.h2d", {}, {"bandwidth": 55.31})]),
]


@pytest.mark.parametrize(("name", "count", "cases"), RECORDS, ids=[row[0] for row in RECORDS])
def test_the_records(tool, name, count, cases):
    assert tool.call("import", str(FIELD / name), "--out", "out").returncode == 0
    records = tool.records()
    assert [record["launch"] for record in records] == [0] * count
    for benchmark, params, figures in cases:
        assert holds(records, benchmark, params, **figures), records


# The input, something of its last record, and what that is.
DETAILS = [
    ("split-groups.log", lambda r: r["work"]["bus_factor"], 1),
    ("ranks-unlisted.log", lambda r: r["work"]["bus_factor"], 1.875),
    ("titan-pipeline-loss.log", lambda r: r["outputs"]["losses"], [12.2, 9.8, 8.1, 7.4, 7.0]),
    ("sb-units.jsonl", lambda r: r["metrics"]["throughput"]["unit"], "TFLOP/s"),
    ("prefix-zone.log", lambda r: r["time"], "2026-11-03T13:15:29Z"),
    ("json-output.json", lambda r: [rank["host"] for rank in r["ranks"]], ["birch07"] * 4),
    ("mfu-peak.new.log", lambda r: r["metrics"]["mfu"]["basis"], "4500 TFLOP/s"),
    (
        "nvb-multinode.txt",
        lambda r: (
            len(r["matrix"]),
            r["ranks"][6]["host"],
            r["ranks"][6]["device"]["index"],
            r["device"]["name"],
        ),
        (56, "gannet2", 2, "NVIDIA GB200"),
    ),
]


@pytest.mark.parametrize(("name", "detail", "value"), DETAILS, ids=[row[0] for row in DETAILS])
def test_the_details(tool, name, detail, value):
    assert detail(records_in(tool.folder / run_of(tool, name))[-1]) == value


def test_two_jobs_in_one_log_are_refused(tool):
    done = tool.call("import", str(FIELD / "two-jobs.log"), "--out", "out")
    assert done.returncode == 2
    assert "two-jobs.log:19: rank 0 is listed twice" in done.stderr


@pytest.mark.parametrize(
    ("name", "ranks", "code"),
    [
        ("split-groups.log", 16, 0),
        ("split-groups.log", 2, 1),
        ("ranks-unlisted.log", 4, 0),
        ("ranks-unlisted.log", 16, 1),
    ],
)
def test_a_limit_applies_to_the_communicators_size(tool, name, ranks, code):
    figure = (
        f"benchmark: {ALL_REDUCE}, metric: bus_bandwidth, where: {{ranks: {ranks}}}, limit: 400"
    )
    names = "[NVIDIA H100 80GB HBM3, NVIDIA H200]"
    profile = f"models: [{{names: {names}, reason: r, figures: [{{{figure}}}]}}]"
    done = tool.call("diagnose", run_of(tool, name), "--profile", tool.suite(profile))
    assert (done.returncode == 1) == bool(code), done.stdout + done.stderr
    assert done.returncode != 2, done.stderr


def test_several_hosts_documents_in_one_file(tool):
    text = (FIELD / "nvb-chatter.json").read_text()
    devices = '"GPU Device list": ["0: NVIDIA L40S (00000000:1a:00): (HOST)"], "git_version"'
    text = text.replace('"git_version"', devices)
    name = tool.suite(text.replace("HOST", "larch1") + text.replace("HOST", "larch2"), "log")
    assert tool.call("import", name, "--out", "out").returncode == 0
    assert [record["host"] for record in tool.records()] == ["larch1", "larch2"]


def compared(tool, stem, *options):
    runs = [run_of(tool, stem.replace("*", side), side) for side in ("base", "new")]
    done = tool.call("compare", *runs, *options, "--json")
    assert done.returncode in (0, 3), done.stdout + done.stderr
    return json.loads(done.stdout)


def test_cards_are_paired_by_uuid(tool):
    assert compared(tool, "uuid.*.jsonl")["verdict"] == "same"


def test_mfus_of_different_peaks_are_not_compared(tool):
    verdicts = {
        case["metric"]: case["verdict"] for case in compared(tool, "mfu-peak.*.log")["cases"]
    }
    assert verdicts["throughput"] == "same"
    assert "mfu" not in verdicts


def test_a_librarys_version_is_read_from_the_first_line(tool):
    (found,) = compared(tool, "library-version.*.log", "--vary", "libraries")["differences"]
    assert (found["name"], found["base"], found["candidate"]) == ("NCCL", "2.29.3", "2.30.4")
