"""What another tool's log says of its own end, and of who ran it, survives the import."""

import json

import pytest
from importing import LOGS, edited, imported, places, status_of
from made_up import answer

# Each log, and the start of its first line that a job which was killed would not have printed.
UNFINISHED = [
    ("nccl.log", " 0: # Out of"),
    ("nvbandwidth.log", " 1    200.00"),
    ("nvbandwidth.log", "Running device_to"),
    ("deepep_intranode.log", "[tuning] Best combine"),
    ("deepep_low_latency.log", "[rank 1] Dispatch bandwidth"),
    ("deepep_v2.log", "   @ EP:   1/2"),
    ("mori_intranode.log", "Round 2 duration(us) [540"),
    ("torchtitan.log", "[rank0]:[titan] 2026-01-02 03:04:05,000 - root - INFO - \x1b[31mstep: 30"),
    ("perftest_bw.log", " 65536"),
    ("gpu_burn.log", "100.0%"),
    ("dcgm_4.log", "  Hardware"),
    ("transferbench.log", " Executor: DMA"),
    ("transferbench_p2p.log", "  GPU 01  ->"),
]
NOT_THE_HARDWARE = {
    "silence": "",
    "cancelled": "slurmstepd: error: *** STEP 7.0 ON alpha CANCELLED AT 2026-01-02T03:04:05 ***\n"
    "srun: error: alpha: task 0: Terminated\n",
    "out of memory": "[E102] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9)\n"
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 1.00 GiB\n",
}


def until(tool, name, end, more=""):
    return edited(tool, name, lambda text: text[: text.index(end)] + more)


@pytest.mark.parametrize("ending", NOT_THE_HARDWARE)
@pytest.mark.parametrize(("name", "end"), UNFINISHED)
def test_a_job_that_was_cut_short_decides_nothing(tool, name, end, ending):
    path = until(tool, name, end, NOT_THE_HARDWARE[ending])
    records = imported(tool, path, "--device", "Made-up", code=3)
    assert places(records, "inconclusive")
    assert not places(records, "failed")
    assert all(
        ending.upper()[:6] in r["reason"].upper() or ending == "silence"
        for r in records
        if status_of(r) == "inconclusive"
    )


@pytest.mark.parametrize(("name", "end"), [each for each in UNFINISHED if "burn" not in each[0]])
def test_a_job_that_crashed_has_failed(tool, name, end):
    records = imported(tool, until(tool, name, end, "Segmentation fault (core dumped)\n"))
    assert [r["failure"]["kind"] for r in records if r["status"] == "failed"] == ["crash"]
    assert tool.call("diagnose", "out").returncode == 1


@pytest.mark.parametrize("name", ["nccl.json", "rccl.json", "nvbandwidth.json", "dcgm_4.json"])
def test_json_that_was_cut_short_decides_nothing(tool, name):
    path = edited(tool, name, lambda text: text[: len(text) * 2 // 3])
    assert places(imported(tool, path, code=3), "inconclusive")


@pytest.mark.parametrize(
    ("name", "old", "new", "device"),
    [
        ("nccl.log", "52.43", "0.00", 0),
        ("nvbandwidth.log", "27.25", "N/A", 1),
        ("nvbandwidth.log", "200.00", "0.00", 1),
        ("nvbandwidth.log", "200.00", "N/A", 1),
        ("deepep_intranode.log", "300.50", "0.00", 0),
        ("mori_internode.log", "60.5", "0.0", 0),
        ("torchtitan.md", "10,500", "OOM", 0),
        ("superbench.jsonl", "260000", "-1", 1),
        ("superbench.jsonl", '_code": 3', '_code": 1', 0),
        ("perftest_bw.log", "46875.00", "0.00", 3),
        ("transferbench.log", "55.250 GB/s |", "0.000 GB/s |", 1),
        ("transferbench_a2a.log", "60.00    N/A    60.00", " N/A     N/A     N/A ", 1),
        ("dcgm_3.log", "Mode          | Pass", "Mode          | Fail", 0),
    ],
)
def test_no_figure_or_a_wrong_set_up_decides_nothing(tool, name, old, new, device):
    records = imported(tool, edited(tool, name, lambda text: text.replace(old, new)), code=3)
    assert device in [index for _, index in places(records, "inconclusive")]
    assert tool.call("diagnose", "out").returncode in (1, 3)


def test_a_gpu_whose_memory_another_job_holds_is_not_called_faulty(tool):
    text = (
        "Burning for 60 seconds.\nCouldn't init a GPU test: Error in C alloc: out of memory\n"
        "50.0%  proc'd: 499 (44000 Gflop/s) - -1 (0 Gflop/s)   errors: 0 - -1  (DIED!)"
        "  temps: 51 C - -- \nTested 2 GPUs:\n\tGPU 0: OK\n\tGPU 1: FAULTY\n"
    )
    records = imported(tool, tool.suite(text, "log"), code=3)
    assert [status_of(record) for record in records] == ["unverified", "inconclusive"]


@pytest.mark.parametrize(
    ("values", "failed"),
    [
        ({"gpu-burn/abort": 1}, 0),
        ({"cpu-hpl/tests_pass": 0}, 0),
        ({"gpu-hpcg/is_valid": 0}, 0),
        ({"cublas-function/name_cublasSgemm_correctness:2": 0}, 2),
        ({"monitor/gpu_uncorrected_ecc:3": 2, "monitor/gpu_uncorrected_ecc:4": 0}, 3),
    ],
)
def test_superbenchs_own_verdicts(tool, values, failed):
    records = imported(tool, tool.suite(json.dumps({"node": "alpha"} | values), "log"))
    assert places(records, "failed") == [("alpha", failed)]


def test_superbenchs_ecc_counts_are_telemetry(tool):
    text = '{"node": "alpha", "monitor/gpu_temperature:1": 70, "monitor/gpu_corrected_ecc:1": 12}'
    (record,) = imported(tool, tool.suite(text, "log"))
    assert record["telemetry"] == {"ecc_corrected": 12}


@pytest.mark.parametrize(
    ("error", "suspects"),
    [
        ("3: beta: Test CUDA failure a.cu:9 'uncorrectable ECC error encountered'", [3]),
        ("beta:41:41 [0] NCCL WARN Cuda failure 'uncorrectable ECC error encountered'", [2]),
        ("beta: Test CUDA failure a.cu:9 'uncorrectable ECC error encountered'", []),
        ("3: beta: Test NCCL failure a.cu:9 'remote process exited'", []),
        ("3: beta: Test timeout (30s) a.cu:9", []),
    ],
)
def test_a_rank_is_a_suspect_only_for_its_own_cards_error(tool, error, suspects):
    record = imported(tool, until(tool, "nccl.log", " 0: # Out of", error + "\n"))[-1]
    assert (record["status"], record["failure"]["suspects"]) == ("failed", suspects)


@pytest.mark.parametrize(
    ("name", "more"),
    [
        ("torchtitan.log", "[rank0]:[E102] Watchdog caught collective operation timeout\n"),
        ("deepep_internode.log", "RuntimeError: DeepEP error: CPU recv timeout\n"),
        ("perftest_bw.log", "Error: BW result is below bw limit\n"),
    ],
)
def test_a_failure_among_unnamed_hosts_is_not_the_named_ones(tool, name, more):
    record = imported(tool, edited(tool, name, lambda text: text + more), "--host", "alpha")[-1]
    assert record["failure"]["suspects"] == []
    assert len({rank["host"] for rank in record["ranks"]}) == 2


def test_a_later_tools_crash_is_not_an_earlier_ones(tool):
    text = (LOGS / "deepep_intranode.log").read_text() + (LOGS / "transferbench.log").read_text()
    records = imported(tool, tool.suite(text + "Memory access fault by GPU node-2\n", "log"))
    assert [r["source"]["tool"] for r in records if r["status"] == "failed"] == ["TransferBench"]


PREFIXES = {
    "pdsh": "node7: ",
    "srun": " 3: ",
    "mpirun": "[1,3]<stdout>:",
    "mpirun's time": "Fri Jan  2 03:04:05 2026[1,3]<stdout>:",
    "kubectl": "[pod/job-0/main] 2026-01-02T08:34:05.000314187+05:30 ",
    "ts": "[2026-01-02 03:04:05] ",
}


@pytest.mark.parametrize("launcher", PREFIXES)
def test_a_launchers_prefix_changes_no_result(tool, launcher):
    def results(prefix, out):
        names = []
        for path in sorted(LOGS.glob("*.*")):
            lines = path.read_text().splitlines(keepends=True)
            # These have labels of their own, which a second launcher's would hide.
            if path.name not in ("nccl.log", "torchtitan.md"):
                names.append(tool.suite("".join(prefix + line for line in lines), path.name))
        done = tool.call("import", *names, "--out", out)
        assert done.returncode == 0, done.stderr
        lines = (tool.folder / out / "results.jsonl").read_text().splitlines()
        return [json.loads(line) for line in lines]

    plain, labelled = results("", "plain"), results(PREFIXES[launcher], "labelled")
    kept = ("benchmark", "params", "device", "status", "metrics")
    assert [[r[name] for name in kept] for r in labelled] == [
        [r[name] for name in kept] for r in plain
    ]
    assert ("unknown" in {r["host"] for r in labelled}) == (launcher != "pdsh")
    times = {r["time"] for r in labelled if "time" in r}
    assert times == ({"2026-01-02T03:04:05Z"} if launcher == "kubectl" else set())


@pytest.mark.parametrize(
    "name", ["nvbandwidth.log", "gpu_burn.log", "dcgm_4.log", "dcgm_4.json", "deepep_intranode.log"]
)
def test_hosts_that_print_at_once_stay_apart(tool, name):
    lines = (LOGS / name).read_text().splitlines()
    alone = len(imported(tool, LOGS / name))
    text = "".join(f"node1: {line}\nnode2: {line}\n" for line in lines)
    assert tool.call("import", tool.suite(text, "log"), "--out", "both").returncode == 0
    both = (tool.folder / "both/results.jsonl").read_text().splitlines()
    assert (
        sorted(json.loads(line)["host"] for line in both) == ["node1"] * alone + ["node2"] * alone
    )


def test_cards_and_ports_keep_their_identity(tool):
    names = ("nccl.log", "gpu_burn.log", "dcgm_4.json", "perftest_lat.log")
    records = imported(tool, *(str(LOGS / name) for name in names))
    last = {record["source"]["tool"]: record for record in records}
    assert last["nccl-tests"]["ranks"][1]["device"]["pci_address"] == "0000:12:00.0"
    assert last["gpu-burn"]["device"]["uuid"].startswith("GPU-bbbbbbbb")
    assert last["DCGM"]["device"]["serial"] == "1650000000001"
    assert last["perftest"]["implementation"]["nic"] == "rocep28s0"
    assert [end["host"][-12:] for end in last["perftest"]["ranks"]] == [
        "192:00:02:11",
        "192:00:02:12",
    ]


def test_gpu_burn_of_one_chosen_device(tool):
    lines = (LOGS / "gpu_burn.log").read_text().splitlines(keepends=True)
    text = "".join(lines[:4] + lines[5:6]) + "Tested 1 GPUs:\n\tGPU 0: FAULTY\n"
    (record,) = imported(tool, tool.suite(text, "log"))
    assert (record["device"]["index"], record["device"]["uuid"][:5]) == (1, "GPU-b")


def test_a_list_of_ranks_that_lost_its_end_is_not_believed(tool):
    path = edited(tool, "nccl.log", lambda text: text.replace("30.00", "37.50"))
    assert imported(tool, path)[-1]["params"]["ranks"] == "unknown"


def test_a_slow_link_among_perftests_leaves_both_its_ends_undecided(tool):
    text = (LOGS / "perftest_bw.log").read_text()
    texts = [text.replace("0x12", f"0x1{i}").replace("0x2b", f"0x2{i}") for i in range(6)]
    texts[3] = texts[3].replace("46875.00", "23000.00")
    imported(tool, tool.suite("".join(texts), "log"))
    result = json.loads(tool.call("diagnose", "out", "--json").stdout)
    assert (result["bad_hosts"], result["undecided_hosts"]) == ([], ["lid-0x13", "lid-0x23"])


def test_a_slow_card_among_gpu_burns_is_found(tool):
    text = (LOGS / "gpu_burn.log").read_text()
    names = [tool.suite(text, f"node{i}.log") for i in range(4)]
    tool.suite(text.replace("50000", "25000").replace("50100", "25100"), names[2])
    imported(tool, *names, "--host", "{file}")
    findings = answer(tool, "diagnose", "out", code=1)["findings"]
    assert [(f["host"], f["device"]) for f in findings] == [("node2", 1)]


@pytest.mark.parametrize(
    ("name", "old", "new", "line"),
    [
        ("nccl.log", "1048576        262144", "1,048,576      262144", 14),
        ("nccl.log", "0 OK", "0 PERHAPS", 15),
        ("nvbandwidth.log", "27.25", "27.2.5", 9),
        ("deepep_intranode.log", "t: 220.00", "t: 220,00", 4),
        ("mori_internode.log", "[900, 920]", "[900, x]", 3),
        ("torchtitan.log", "463.30", "463,30", 6),
        ("perftest_bw.log", "46875.00", "46875,00", 15),
        ("gpu_burn.log", "1: OK", "1: SO-SO", 18),
        ("dcgm_4.log", "GPU1: Fail", "GPU1: Oops", 16),
        ("transferbench.log", "32.000 GB/s |", "32,000 GB/s |", 7),
        ("superbench.jsonl", '{"node": "beta"', 'de": "beta"', 2),
    ],
)
def test_a_result_that_cannot_be_read_is_refused_with_its_line(tool, name, old, new, line):
    done = tool.call("import", edited(tool, name, lambda t: t.replace(old, new)), "--out", "out")
    assert done.returncode == 2
    assert f"{name}:{line}: " in done.stderr
    assert not tool.out.exists()
