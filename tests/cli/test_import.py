import json
import re
import shutil

import pytest
from importing import LOGS, edited, holds, imported, places, status_of
from made_up import SAMPLES, answer, needs_samples

TRACEBACK = "Traceback (most recent call last):\n  File 'a.py', line 1\nAssertionError: wrong\n"


OURS = [
    (
        "nccl.log",
        "collective.all_reduce",
        {"size": 1 << 20, "ranks": 4},
        {"bus_bandwidth": 30, "time": 52.43e-6},
    ),
    ("nccl.log", "collective.all_reduce", {"size": 1024}, {"time": 25.6e-6}),
    ("nvbandwidth.log", "transfer.h2d", {"engine": "copy"}, {"bandwidth": 27.25}),
    ("nvbandwidth.log", "transfer.peer", {"devices": 2}, {"bandwidth": 240}),
    ("nvbandwidth.json", "transfer.d2h", {"engine": "kernel"}, {"bandwidth": 51.5}),
    (
        "deepep_intranode.log",
        "ep.normal",
        {"tokens": 2048, "dtype": "fp8", "scope": "intranode"},
        {"dispatch_bandwidth": 300.5, "combine_time": 410e-6},
    ),
    (
        "deepep_internode.log",
        "ep.normal",
        {"scope": "internode"},
        {"dispatch_rdma_bandwidth": 43, "dispatch_time": 420e-6, "combine_time": 800e-6},
    ),
    (
        "deepep_low_latency.log",
        "ep.low_latency",
        {},
        {"time": 140e-6, "dispatch_time": 45.5e-6, "combine_time": 80e-6},
    ),
    (
        "deepep_v2.log",
        "ep.normal",
        {"ranks": 2, "dtype": "fp8"},
        {"dispatch_rdma_bandwidth": 38, "combine_bandwidth": 290},
    ),
    (
        "mori_intranode.log",
        "ep.normal",
        {"tokens": 2048, "ranks": 2},
        {"dispatch_bandwidth": 270, "combine_time": 542e-6, "time": 1051e-6},
    ),
    (
        "mori_internode.log",
        "ep.normal",
        {"dtype": "bf16"},
        {"dispatch_rdma_bandwidth": 60.5, "combine_time": 1010e-6},
    ),
    (
        "torchtitan.log",
        "train.llama",
        {"model": "8b", "ranks": 16, "batch": 2, "sequence": 8192},
        {"throughput": 8100, "memory": 45.5},
    ),
    ("torchtitan.md", "train.llama", {"ranks": 32, "batch": 2}, {"throughput": 10500}),
    ("superbench.jsonl", "kernel.gemm", {"dtype": "bf16"}, {"throughput": 260}),
    (
        "nccl.json",
        "collective.all_gather",
        {"ranks": 2},
        {"bus_bandwidth": 20, "in_place_time": 25e-6},
    ),
    (
        "rccl.json",
        "collective.all_reduce",
        {"ranks": 16, "hosts": 2},
        {"bus_bandwidth": 300, "in_place_bus_bandwidth": 303.75},
    ),
    # 46,875 of perftest's MB are 750,000 messages of 64 KiB.
    (
        "perftest_bw.log",
        "perftest.write_bw",
        {"size": 65536, "queue_pairs": 2},
        {"bandwidth": 0.75e6 * 65536 / 1e9},
    ),
    ("perftest_lat.log", "perftest.read_lat", {"size": 2}, {"time": 3.75e-6, "p99_time": 4.1e-6}),
    ("gpu_burn.log", "gpu_burn.gemm", {"dtype": "fp32", "duration": 60}, {"throughput": 51}),
    ("dcgm_3.log", "dcgm.pcie", {"entity": "all"}, {}),
    ("dcgm_4.log", "dcgm.software", {}, {}),
    ("dcgm_3.json", "dcgm.denylist", {}, {}),
    ("dcgm_4.json", "dcgm.memory", {}, {}),
    (
        "transferbench.log",
        "transferbench.peer",
        {"size": 64 << 20, "transfers": 2},
        {"bandwidth": 38.4},
    ),
    ("transferbench.log", "transferbench.h2d", {"route": "C0->D1->G1"}, {"bandwidth": 55.25}),
    ("transferbench_p2p.log", "transferbench.d2h", {"preset": "p2p"}, {"bandwidth": 54.75}),
    (
        "transferbench_a2a.log",
        "transferbench.peer",
        {"preset": "a2a", "executor": "dma"},
        {"bandwidth": 60},
    ),
    ("transferbench_health.log", "transferbench.healthcheck", {}, {}),
]
THEIRS = [
    (
        "nccl-tests/h100x8_allreduce_dgxc.txt",
        32,
        "collective.all_reduce",
        {"size": 16 << 30, "ranks": 8},
        {"bus_bandwidth": 479.9, "time": 0.062648},
    ),
    (
        "nccl-tests/a100x8_allreduce_old_error_column.log",
        32,
        "collective.all_reduce",
        {"size": 8 << 30},
        {"bus_bandwidth": 235.26},
    ),
    (
        "nccl-tests/k80x2_validation_off.txt",
        11,
        "collective.all_reduce",
        {"size": 1 << 30, "ranks": 2},
        {"bus_bandwidth": 0.61},
    ),
    (
        "nccl-tests/a100_multinode_srun_prefix_debug.out",
        26,
        "collective.gather_or_scatter",
        {"size": 2 << 30, "ranks": 16},
        {"bus_bandwidth": 80.59},
    ),
    (
        "nvbandwidth/v0.6_gh200_superbench_fixture.log",
        20,
        "transfer.duplex",
        {},
        {"h2d_bandwidth": 176.92, "d2h_bandwidth": 187.26},
    ),
    (
        "nvbandwidth/v0.8_readme_d2d_8gpu.txt",
        1,
        "transfer.peer",
        {"devices": 8},
        {"bandwidth": 276.33},
    ),
    (
        "nvbandwidth/v0.8_rtx5090x4.json",
        85,
        "transfer.h2d",
        {"engine": "copy"},
        {"bandwidth": 56.3829},
    ),
    (
        "deepep-mori/deepep_v1_intranode_p5en.log",
        2,
        "ep.normal",
        {"dtype": "fp8"},
        {"dispatch_bandwidth": 320.68, "combine_bandwidth": 321.89},
    ),
    (
        "torchtitan/b200_qwen3_14b_bf16.log",
        1,
        "train.llama",
        {"model": "qwen3-14b", "dtype": "bf16"},
        {"throughput": 8378, "mfu": 35},
    ),
    (
        "torchtitan/b200_qwen3_14b_fp8_mfu_na.log",
        1,
        "train.llama",
        {"dtype": "fp8"},
        {"throughput": 7814, "memory": 128.96},
    ),
    ("torchtitan/llama3_8b_202503_srun_no_tflops.log", 1, "train.llama", {}, {"throughput": 6785}),
    (
        "torchtitan/llama3-8b_h200_202506_trainy-whitefiber.md",
        2,
        "train.llama",
        {"ranks": 32, "dtype": "fp8"},
        {"throughput": 10938, "memory": 47.96},
    ),
    ("superbench/baseline_quickscan_v0.4.json", 24, "transfer.h2d", {}, {"bandwidth": 25.9247}),
    (
        "superbench/results-summary-a100_v0.2.1.json",
        694,
        "collective.all_reduce",
        {"size": 8 << 30},
        {"bus_bandwidth": 235.36},
    ),
    (
        "superbench/results-summary_3nodes.jsonl",
        1171,
        "kernel.gemm",
        {"dtype": "bf16"},
        {"throughput": 264.965},
    ),
]


@pytest.mark.parametrize(("name", "benchmark", "params", "metrics"), OURS)
@pytest.mark.parametrize(
    "save",
    [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-16")],
    ids=["plain", "windows"],
)
def test_each_format_is_recognised_by_its_content(tool, name, benchmark, params, metrics, save):
    records = imported(tool, edited(tool, name, save, "output"))
    assert holds(records, benchmark, params, **metrics), records
    for record in records:
        assert record["status"] == "unverified" or not record["metrics"]
        assert record["status"] != "unverified" or record["metrics"] or record["outputs"]
        assert not record["metrics"] or record["work"].keys() & {
            "byte_convention",
            "flop_convention",
        }


@needs_samples
@pytest.mark.parametrize(("name", "count", "benchmark", "params", "metrics"), THEIRS)
def test_real_output_imports_with_the_right_values(tool, name, count, benchmark, params, metrics):
    # One is an excerpt, and in the other a benchmark was given a wrong argument.
    is_open = name.endswith(("no_tflops.log", "3nodes.jsonl"))
    records = imported(tool, SAMPLES / name, code=3 if is_open else 0)
    assert holds(records, benchmark, params, **metrics)
    assert len(records) == count
    assert "failed" not in tool.statuses()
    assert tool.call("report", "out").returncode == 0


@needs_samples
def test_every_value_of_a_real_superbench_summary_is_kept(tool):
    path = SAMPLES / "superbench/results-summary-a100_v0.2.1.json"
    assert sum(len(r["metrics"]) for r in imported(tool, path)) == len(json.loads(path.read_text()))


SUPERBENCH_UNITS = {
    "cublaslt-gemm/fp16_0_8192_8192_8192_flops": (700, 700, "TFLOP/s"),
    "gemm-flops/int8_tc_iops": (475_000, 475, "TOP/s"),
    "cublas-function/name_cublasSgemm_k_8_time": (20, 20e-6, "s"),
    "cudnn-function/name_cudnnConvolutionForward_time": (30, 30e-6, "s"),
    "cudnn-function/name_cudnnConvolutionForward_algo_1": (0.04, 40e-6, "s"),
    "kernel-launch/event_time": (0.005, 5e-6, "s"),
    "ib-loopback/IB_write_8388608_Avg_0": (1000, 1.048576, "GB/s"),
    "ib-loopback/ib_write_bw_8388608:2": (24.5, 24.5, "GB/s"),
    "cpu-memory-bw-latency/mem_latency_matrix_numa_0_1_lat": (130, 130e-9, "s"),
    "gpu-copy-bw/cpu_to_gpu3_by_dma_under_numa0_bw": (52.5, 52.5, "GB/s"),
    "bert_models/pytorch-bert-base/fp16_train_step_time": (80, 0.08, "s"),
    "bert_models/pytorch-bert-base/fp16_train_throughput": (400, 400, "samples/s"),
}


def test_each_value_of_superbench_is_kept_in_its_own_unit(tool):
    text = json.dumps({name: given for name, (given, _, _) in SUPERBENCH_UNITS.items()})
    kept = [m for r in imported(tool, tool.suite(text, "log")) for m in r["metrics"].values()]
    assert [(m["value"], m["unit"]) for m in kept] == [
        (pytest.approx(value), unit) for _, value, unit in SUPERBENCH_UNITS.values()
    ]


@needs_samples
def test_a_real_job_that_ran_out_of_memory_accuses_nobody(tool):
    (record,) = imported(tool, SAMPLES / "torchtitan/b200_qwen3_14b_out_of_memory.log", code=3)
    assert status_of(record) == "inconclusive"
    assert "out of memory" in record["reason"]


@pytest.mark.parametrize(
    ("name", "edit", "reason"),
    [
        ("nccl.log", lambda t: t.replace("31.46      0", "31.46     17"), "17 wrong values"),
        ("nccl.log", lambda t: t.replace("0 OK", "2 FAILED"), "2 FAILED"),
        (
            "nccl.log",
            lambda t: t.split(" 0: # Out")[0] + "2: beta: Test NCCL failure a.cu:9\n",
            "NCCL failure",
        ),
        ("nvbandwidth.json", str, "ECC"),
        ("deepep_intranode.log", lambda t: t + TRACEBACK, "AssertionError"),
        ("mori_intranode.log", lambda t: t + TRACEBACK, "AssertionError"),
        ("torchtitan.log", lambda t: t.replace("loss: 8.1", "loss: nan"), "nan at step 20"),
        ("superbench.jsonl", str, "return code 3"),
        (
            "nccl.log",
            lambda t: t + "0: gamma: Test CUDA failure a.cu:9 'unknown error'\n",
            "unknown error",
        ),
        ("nccl.json", lambda t: t.replace('"unchecked"', "false"), "average_bus_bandwidth"),
        ("nccl.json", lambda t: t.replace('"nwrong": 0.0}}', '"nwrong": 5}}'), "5 wrong values"),
        ("rccl.json", lambda t: t.replace('"wrong":"0"}\n', '"wrong":"9"}\n'), "9 wrong values"),
        (
            "nvbandwidth.log",
            lambda t: t + "Invalid value when checking the pattern at 0x7f\n",
            "Invalid value",
        ),
        ("perftest_bw.log", lambda t: t + "Error: BW result is below bw limit\n", "below bw limit"),
        (
            "perftest_bw.log",
            lambda t: t.split(" 65536")[0] + " Completion with error at client\n",
            "Completion with error",
        ),
        ("gpu_burn.log", lambda t: t.replace("1: OK", "1: FAULTY"), "FAULTY"),
        (
            "gpu_burn.log",
            lambda t: t.replace("0 - 0   temps: 66", "0 - 7  (WARNING!)  temps: 66"),
            "7 wrong values",
        ),
        (
            "gpu_burn.log",
            lambda t: t.replace("0 - 0   temps: 71", "0 - -1  (DIED!)  temps: 71"),
            "died",
        ),
        ("dcgm_3.log", str, "GPU 1 Found 12 faulty memory elements on GPU 1 Run a field"),
        ("dcgm_4.log", str, "12 faulty memory elements"),
        ("dcgm_3.json", str, "12 faulty memory elements"),
        ("dcgm_4.json", str, "12 faulty memory elements"),
        ("transferbench_health.log", str, "24.10 GB/s"),
        (
            "transferbench.log",
            lambda t: t + "[ERROR] Transfer 0: Unexpected mismatch at index 8\n",
            "mismatch",
        ),
    ],
)
def test_wrong_data_and_crashes_are_failed(tool, name, edit, reason):
    (failed,) = [r for r in imported(tool, edited(tool, name, edit)) if r["status"] == "failed"]
    assert reason in failed["reason"]
    assert not failed["metrics"]
    assert reason in json.dumps(answer(tool, "diagnose", "out", code=1)["findings"])


@pytest.mark.parametrize(
    ("row", "name"),
    [
        ("1048576 65536 float none -1 50.0 20.0 15.0 0 50.0 20.0 15.0 0", "all_gather"),
        ("1048576 65536 float none -1 50.0 20.0 15.0 0 50.0 20.0 15.0 N/A", "all_to_all"),
        ("1048576 65536 float      -1 50.0 20.0 15.0 0 50.0 20.0 15.0 N/A", "all_to_all"),
        ("1048576 65536 float sum -1 50.0 20.0 15.0 0 50.0 20.0 15.0 0", "reduce_scatter"),
        ("1048576 262144 float none 0 50.0 20.0 20.0 0 50.0 20.0 20.0 0", "broadcast"),
        ("1048576 262144 float sum -1 50.0 20.0 20.0 0 50.0 20.0 20.0 N/A", "send_recv"),
    ],
)
def test_an_unnamed_collective_is_told_by_its_columns(tool, row, name):
    path = edited(tool, "nccl.log", lambda t: re.sub(" +1048576 +262144.*", " " + row, t))
    assert {r["benchmark"] for r in imported(tool, path)} == {"collective." + name}


def test_a_missing_value_of_superbench_is_no_figure(tool):
    path = edited(tool, "superbench.jsonl", lambda t: t.replace("25.5", "NaN"))
    records = imported(tool, path, code=3)
    assert places(records, "inconclusive") == [("alpha", 1)]
    assert holds(records, "kernel.gemm", {}, throughput=260)


@pytest.mark.parametrize("name", ["superbench.jsonl", "nccl.json", "dcgm_4.json"])
def test_numbers_that_were_saved_as_text_are_numbers(tool, name):
    def kept(records):
        return [(r["device"], r["status"], r["metrics"]) for r in records]

    plain = kept(imported(tool, LOGS / name))
    shutil.rmtree(tool.out)
    path = edited(tool, name, lambda text: re.sub(r'": ([0-9.]+)', r'": "\1"', text))
    assert kept(imported(tool, path)) == plain


def test_rccl_tests_name_their_collective(tool):
    head = "0: # Collective test starting: alltoall_perf\nrccl-tests: Version develop:0\n"
    text = (LOGS / "nccl.log").read_text().replace("NVIDIA H200", "AMD Instinct MI300X")
    record = imported(tool, tool.suite(head + text.replace("30.00", "15.00"), "log"))[-1]
    assert (record["benchmark"], record["backend"]) == ("collective.all_to_all", "hip")
    assert record["work"]["bus_factor"] == 0.75
    assert [r["host"] for r in record["ranks"]] == ["alpha", "alpha", "beta", "beta"]


@pytest.mark.parametrize("name", ["mori_intranode.log", "mori_internode.log"])
def test_moris_low_latency_kernels(tool, name):
    (record,) = imported(tool, edited(tool, name, lambda t: "+ bench --kernel-type v1_ll\n" + t))
    assert record["benchmark"] == "ep.low_latency"


def test_one_log_may_hold_several_tools(tool):
    text = "".join(path.read_text() for path in sorted(LOGS.glob("*.log")))
    records = imported(tool, tool.suite(text, "job.out"))
    for name, benchmark, params, metrics in OURS:
        assert not name.endswith(".log") or holds(records, benchmark, params, **metrics), name


@pytest.mark.parametrize(
    ("name", "cut"),
    [
        ("nccl.log", "30.00"),
        ("nvbandwidth.log", "0.00       N/A"),
        ("torchtitan.log", "100  tflops"),
        ("deepep_intranode.log", ".25 GB/s"),
        ("mori_internode.log", "10.0 |\n"),
        ("superbench.jsonl", '_code": 3'),
        ("perftest_bw.log", "0.750000"),
        ("gpu_burn.log", "temps: 71"),
        ("dcgm_4.log", "Fail                                           |\n|   "),
        ("transferbench.log", " -> D001"),
    ],
)
def test_a_torn_last_line_is_reported_and_the_rest_used(tool, name, cut):
    done = tool.call("import", edited(tool, name, lambda t: t[: t.rindex(cut)]), "--out", "out")
    assert done.returncode == 3
    assert re.search(rf"{name}:\d+: the (last line is torn|output of \w+ ends)", done.stderr)
    statuses = [status_of(record) for record in tool.records()]
    assert "inconclusive" in statuses
    assert "failed" not in statuses


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "bad:1: the file is empty"),
        ("\nDear diary\n", "bad:2: no result of"),
        ('{"nvbandwidth": {\n"testcases": [}', "bad:2: not valid JSON"),
        ((LOGS / "nccl.log").read_text().replace("52.43", "52,43"), "bad:14: the column 'time'"),
        (bytes(range(256)) * 50, "bad:1: no result of"),
    ],
    ids=range(5),
)
def test_a_bad_file_exits_2_and_nothing_is_written(tool, text, message):
    words = [str(LOGS / "nccl.log"), tool.suite(text, "bad"), "--out", "out"]
    done = tool.call("import", *words, errors="replace")
    assert done.returncode == 2
    assert message in done.stderr
    assert not tool.out.exists()


def test_files_are_launches_or_hosts_and_can_be_judged(tool):
    names = [edited(tool, "nvbandwidth.log", str, f"node{i}.txt") for i in range(2)]
    assert {r["launch"] for r in imported(tool, *names)} == {0, 1}
    assert "unverified" in answer(tool, "compare", "out", "out", code=0)["notes"][0]
    assert tool.call("import", *names, "--out", "out").returncode == 2

    edited(tool, "nvbandwidth.log", lambda text: text.replace("27.25", "54.20"), names[1])
    assert (
        tool.call(
            "import", "--set", "size=1GiB", *names, "--host", "{file}", "--out", "fleet"
        ).returncode
        == 0
    )
    result = answer(tool, "diagnose", "fleet", code=1)
    slow = [f for f in result["findings"] if f["benchmark"] == "transfer.h2d"]
    assert [(f["host"], f["device"], f["params"]["size"]) for f in slow] == [("node0", 1, 1 << 30)]
    assert slow[0]["reproduce"] == "ssh node0 nvbandwidth -t host_to_device_memcpy_ce"
    assert "unverified" in result["notes"][0]
