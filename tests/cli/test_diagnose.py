import itertools
import shlex

import pytest
from made_up import H200, HOSTILE, PINNED, answer, cost, host, rank, rate, record, write_run

ALL_REDUCE = {"benchmark": "collective.all_reduce", "params": {"size": 8 << 30}}
GEMM = {"benchmark": "kernel.gemm", "params": {"m": 8192, "n": 8192, "k": 8192, "dtype": "bf16"}}


def diagnose(tool, records, *words, code, hosts=None):
    return answer(tool, "diagnose", write_run(tool, "run", records, hosts), *words, code=code)


def failures(result):
    return [(f["host"], f["device"]) for f in result["findings"] if f["severity"] == "fail"]


def fleet(count=9, value=50, **fields):
    return [record(value + i / 100, f"n{i}", **fields) for i in range(1, count)]


def group(hosts, value, model="Made-up", **fields):
    ranks = [rank(name, device, model) for name in hosts for device in range(8)]
    metrics = {"bus_bandwidth": rate(value)}
    return record(host=hosts[0], model=model, ranks=ranks, metrics=metrics, **ALL_REDUCE, **fields)


@pytest.mark.parametrize(
    ("benchmark", "shape", "unit"),
    [
        ("kernel.gemm", {"m": 8192, "n": 8192, "k": 8192}, "TFLOP/s"),
        ("kernel.rmsnorm", {"rows": 32768, "cols": 4096}, "GB/s"),
        ("kernel.gelu_mul", {"rows": 8192, "cols": 16384}, "GB/s"),
    ],
)
def test_an_expectation_covers_only_the_shape_that_it_was_measured_on(tool, benchmark, shape, unit):
    metric = "bandwidth" if unit == "GB/s" else "throughput"
    for more, verdict, code in (0, "fail", 1), (1, "unrated", 0):
        params = {name: size + more for name, size in shape.items()} | {"dtype": "bf16"}
        metrics = {metric: {"value": 114, "unit": unit, "better": "higher"}}
        slow = record(model=H200, benchmark=benchmark, params=params, metrics=metrics)
        folder = write_run(tool, f"run{more}", [slow])
        assert answer(tool, "diagnose", folder, code=code)["verdict"] == verdict


def test_one_of_four_is_flagged_with_a_command_that_runs(tool):
    params = {"memory": "pinned", "size": 1 << 20}
    records = [
        record(14 if d == 2 else 57, device=d, params=params, backend="cpu") for d in range(4)
    ]
    result = diagnose(tool, [*records, record(57, "n1", params=params, backend="cpu")], code=1)
    assert failures(result) == [("n0", 2)]
    assert (result["good_hosts"], result["bad_hosts"]) == (["n1"], ["n0"])
    words = shlex.split(result["findings"][0]["reproduce"])
    assert words[:3] == ["ssh", "n0", "accelbench"]
    assert tool.call(*words[3:], "--out", "out").returncode == 0
    assert {(r["device"]["index"], r["params"]["size"]) for r in tool.records()} == {(2, 1 << 20)}


@pytest.mark.parametrize(
    ("fields", "details", "kind", "words"),
    [
        (
            {"telemetry": {"pcie_generation": {"max": 3}, "pcie_width": {"max": 8}}},
            {"max_pcie_generation": 5, "max_pcie_width": 16},
            "pcie_link",
            "Gen3 x8",
        ),
        (
            {"implementation": {"numa_near_device": "0", "numa_pages": "1:100%"}},
            {},
            "numa",
            "far NUMA",
        ),
        ({"telemetry": {"throttle_reasons": ["thermal"]}}, {}, "throttling", "thermal"),
        ({}, {"power_limit_w": 200, "default_power_limit_w": 700}, "power_cap", "200 W"),
        ({"telemetry": {"ecc_corrected": 17700, "seconds": 1}}, {}, "ecc", "17700"),
        ({}, {"driver": "535.2"}, "driver", "535.2"),
        ({}, {}, "unknown", "no cause"),
    ],
)
def test_the_cause_comes_from_the_evidence(tool, fields, details, kind, words):
    hosts = [host("n0", **details)] + [host(f"n{i}") for i in range(1, 9)]
    (finding,) = diagnose(tool, [record(25, **fields), *fleet()], code=1, hosts=hosts)["findings"]
    assert (finding["host"], finding["kind"]) == ("n0", kind)
    assert words in finding["cause"]


def test_a_link_that_rests_when_idle_and_a_card_at_its_cap_are_healthy(tool):
    resting = {"pcie_generation": {"min": 1, "median": 1, "max": 5}}
    busy = {"throttle_reasons": ["power_cap"]}
    records = [
        record(53, model=H200, telemetry=resting),
        record(model=H200, telemetry=busy, metrics={"throughput": rate(740, "TFLOP/s")}, **GEMM),
    ]
    assert diagnose(tool, records, code=0)["verdict"] == "pass"


def test_a_simulated_device_has_no_link_to_fail(tool):
    records = [record(14 if d == 2 else 57, device=d) for d in range(8)]
    for each in records:
        each["device"]["simulated"] = True
    assert diagnose(tool, records, code=0)["verdict"] == "watch"


PAGEABLE = PINNED | {"memory": "pageable", "mode": "chunked", "size": 1 << 30}


@pytest.mark.parametrize("model", [H200, "NVIDIA H100 80GB HBM3"])
@pytest.mark.parametrize("benchmark", ["transfer.h2d", "transfer.d2h"])
def test_a_cards_model_sets_no_rate_for_pageable_memory(tool, model, benchmark):
    slow = record(12, model=model, benchmark=benchmark, params=PAGEABLE)
    pinned = record(53, model=model, benchmark=benchmark)
    assert diagnose(tool, [pinned, slow], code=0)["verdict"] == "pass"


@pytest.mark.parametrize(
    ("params", "launches", "code"),
    [(PINNED, 1, 1), (PAGEABLE, 1, 3), (PAGEABLE, 2, 3), (PAGEABLE, 3, 1)],
)
def test_a_pageable_copy_fails_only_if_slow_three_times(tool, params, launches, code):
    slow = [record(34, params=params, launch=launch) for launch in range(launches)]
    result = diagnose(tool, slow + fleet(params=params), code=code)
    assert [finding["host"] for finding in result["findings"]] == ["n0"]
    assert failures(result) == [("n0", 0)] * (code == 1)


def test_slow_launches_are_not_hidden_by_the_median(tool):
    records = [record(v, model=H200, launch=i) for i, v in enumerate((20, 21, 53, 53, 53))]
    assert "launches 0, 1 of 5" in diagnose(tool, records, code=1)["findings"][0]["cause"]


@pytest.mark.parametrize(
    ("up", "profile", "code"), [(0, "", 1), (12, "", 1), (18, "", 0), (12, "peer_links: 12", 0)]
)
def test_peer_links_are_counted_against_the_profile(tool, up, profile, code):
    tool.suite(f"models:\n- names: {H200}\n  reason: bridges\n  {profile}\n", "site.yaml")
    hosts = [host("n0", peer_links=up)]
    result = diagnose(
        tool, [record(53, model=H200)], "--profile", "site.yaml", code=code, hosts=hosts
    )
    assert [f["kind"] for f in result["findings"]] == ["peer_links"] * code


def test_a_site_overrides_expectations_and_must_say_why(tool):
    diagnose(tool, [record(27, model=H200, telemetry={"pcie_width": {"max": 8}})], code=1)
    profile = f"""models:
- names: [{H200}]
  pcie_width: 8
  figures: [{{benchmark: transfer.h2d, metric: bandwidth, expected: 27}}]
"""
    words = "diagnose", "run", "--profile", tool.suite(profile, "site.yaml")
    assert "site.yaml:2: an override needs a 'reason'" in answer(tool, *words, code=2)["error"]
    tool.suite(profile + "  reason: x8 risers by design\n", "site.yaml")
    assert "x8 risers by design" in answer(tool, *words, code=0)["notes"][0]


def test_a_card_under_pjrt_is_not_held_to_its_own_runtimes_figures(tool):
    assert diagnose(tool, [record(27, model=H200, backend="pjrt")], code=0)["verdict"] == "unrated"


def test_unknown_devices_and_slices_borrow_nothing(tool):
    piece = record(5, "n1")
    piece["device"] = {"index": 0, "name": H200, "partition": True}
    assert diagnose(tool, [record(5), piece], code=0)["verdict"] == "unrated"


@pytest.mark.parametrize(
    "figures",
    [
        lambda slow: {"time": cost(1.15), "compute_time": cost(1.15 if slow else 1)},
        lambda slow: {"time": cost(1.15), "wait_time": cost(0.01 if slow else 0.15)},
        lambda slow: {"time": cost(0.1 if slow else 0.25)},
        lambda slow: {"time": cost(1.5 if slow else 1)},
    ],
)
def test_the_slow_rank_is_blamed_and_not_those_that_wait(tool, figures):
    ranks = [rank(f"n{i // 8}", i % 8, **figures(i == 11)) for i in range(16)]
    result = diagnose(tool, [record(ranks=ranks, **ALL_REDUCE)], code=1)
    assert [(f["host"], f["device"]) for f in result["findings"]] == [("n1", 3)]


def test_healthy_partners_are_cleared(tool):
    bad = {0, 21, 40}
    pairs = [(i, (i + 1) % 64) for i in range(64)]
    records = [group([f"n{a:02}", f"n{b:02}"], 40 if bad & {a, b} else 96) for a, b in pairs]
    result = diagnose(tool, records, code=1)
    assert result["bad_hosts"] == ["n00", "n21", "n40"]
    assert len(result["good_hosts"]) == 61


def test_a_slow_pair_alone_condemns_neither_host(tool):
    records = [group([f"a{i}", f"b{i}"], 40 if i == 0 else 96) for i in range(8)]
    assert diagnose(tool, records, code=3)["undecided_hosts"] == ["a0", "b0"]


@pytest.mark.parametrize(
    ("slow", "blamed"),
    [
        (lambda a, b: (a, b) == (2, 5), (2, 5)),
        (lambda a, b: 3 in (a, b), (3, None)),
        (lambda a, b: b == 6, (6, None)),
    ],
)
def test_a_link_is_blamed_or_the_device_that_its_slow_links_share(tool, slow, blamed):
    matrix = [
        {"from": a, "to": b, "metrics": {"bandwidth": rate(180 if slow(a, b) else 390)}}
        for a, b in itertools.permutations(range(8), 2)
    ]
    (finding,) = diagnose(tool, [record(benchmark="transfer.peer", matrix=matrix)], code=1)[
        "findings"
    ]
    assert (finding["device"], finding.get("peer", {}).get("device")) == blamed


def test_a_slow_rail_names_its_host_device_and_nic(tool):
    ranks = [
        {**rank(f"n{i // 8}", i % 8), "implementation": {"nic": f"mlx5_{i % 8}"}} for i in range(32)
    ]
    matrix = [
        {"from": a, "to": b, "metrics": {"bandwidth": rate(24 if 13 in (a, b) else 48)}}
        for a, b in itertools.permutations(range(32), 2)
        if a % 8 == b % 8
    ]
    result = diagnose(
        tool, [record(benchmark="collective.pairs", ranks=ranks, matrix=matrix)], code=1
    )
    assert failures(result) == [("n1", 5)]
    assert "mlx5_5" in result["findings"][0]["cause"]


def paths_of_four(speeds, backend):
    """The speeds are by sender, then by receiver."""
    matrix = [
        {"from": a, "to": b, "metrics": {"bandwidth": rate(speed)}}
        for (a, b), speed in zip(itertools.permutations(range(4), 2), speeds, strict=True)
    ]
    ranks = [rank(f"n{i}", 0) for i in range(4)]
    return [record(benchmark="collective.pairs", ranks=ranks, matrix=matrix, backend=backend)]


@pytest.mark.parametrize("backend", ["cpu", "cuda"])
def test_noise_hides_no_host_whose_paths_are_all_far_slower(tool, backend):
    speeds = [1720, 2.5, 7320, 90, 2.5, 660, 2.4, 2.6, 2.5, 96, 640, 2.4]
    assert diagnose(tool, paths_of_four(speeds, backend), code=1)["bad_hosts"] == ["n2"]


def test_noise_alone_accuses_no_host(tool):
    speeds = [8000, 33, 45, 2000, 51, 90, 900, 570, 195, 180, 8000, 178]
    assert diagnose(tool, paths_of_four(speeds, "cpu"), code=0)["bad_hosts"] == []


def test_in_switch_reduction_explains_both_ways(tool):
    hosts = [host("a", environment={"NCCL_NVLS_ENABLE": "0"}), host("b")]
    result = diagnose(tool, [group(["a"], 367, H200), group(["b"], 482, H200)], code=1, hosts=hosts)
    assert [(f["host"], f["kind"]) for f in result["findings"]] == [("a", "in_switch_reduction")]
    assert "exceeds the 450.0 GB/s link" in result["notes"][0]


def test_sockets_are_no_verdict_on_the_hardware(tool):
    tool.suite("models: [{names: Made-up, reason: InfiniBand, network: rdma}]", "site.yaml")
    records = [group(["a", "b"], 3, implementation={"network": "Socket"})]
    result = diagnose(tool, records, "--profile", "site.yaml", code=1)
    assert {f["kind"] for f in result["findings"]} == {"sockets"}
    assert (result["bad_hosts"], result["undecided_hosts"]) == ([], ["a", "b"])


def test_a_host_that_skipped_work_is_not_good(tool):
    skipped = record(host="n0", status="unsupported", reason="no driver", metrics={})
    records = [skipped, *fleet(), *fleet(8, benchmark="transfer.d2h")]
    result = diagnose(tool, records, code=3)
    assert result["undecided_hosts"] == ["n0", "n8"]
    assert any("no driver" in gap for gap in result["incomplete"])


def test_a_failure_under_pjrt_is_reproduced_under_pjrt(tool):
    broken = record(backend="pjrt", status="failed", reason="bad bit", metrics={})
    (finding,) = diagnose(tool, [broken], code=1)["findings"]
    assert "--backend pjrt" in finding["reproduce"]


def test_a_failure_is_a_finding_and_its_command_is_quoted(tool):
    broken = record(
        host=HOSTILE, params={"x": HOSTILE}, status="failed", reason="bad bit", metrics={}
    )
    (finding,) = diagnose(tool, [broken], code=1)["findings"]
    assert "bad bit" in finding["cause"]
    text = HOSTILE.replace("\x1b", " ")
    ssh, name, remote = shlex.split(finding["reproduce"])
    assert (ssh, name) == ("ssh", text)
    assert f"x={text}" in shlex.split(remote)
    assert "\x1b" not in tool.call("diagnose", "run").stdout


def test_run_ends_with_the_diagnosis_and_leaves_a_report(tool):
    printed = tool.run("kernel.launch --inject corrupt", code=1).stdout
    judged = tool.call("diagnose", "out").stdout
    assert "injected on purpose: failed" in judged
    assert judged.split("\n\n")[0] in printed
    assert judged.splitlines()[-1] in printed
    assert "injected on purpose" in (tool.out / "report.html").read_text()


def test_typical_values_are_a_table_under_their_source(tool):
    text = tool.call("diagnose", write_run(tool, "run", [record(53, model=H200)])).stdout
    title, row = text.splitlines()[:2]
    assert title == f"Typical values of {H200}, against: measured with accelbench on one H200"
    assert row.endswith("  bandwidth  53.0 GB/s  expected 53.3 GB/s")


def test_the_portable_kernels_explain_a_slow_one(tool):
    hosts = [host("n0", environment={"ACCELBENCH_CUDA_KERNELS": "portable"})]
    slow = record(model=H200, benchmark="pi0.infer", params={}, metrics={"rate": rate(30, "Hz")})
    assert diagnose(tool, [slow], code=1, hosts=hosts)["findings"][0]["kind"] == "portable_kernels"
