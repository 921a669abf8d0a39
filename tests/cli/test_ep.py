import json

import pytest
from launching import needs_mpi, processes_in

SMALL = "--set tokens=24 hidden=256 topk=4 experts=16"
MODES = ["ep.normal", "ep.low_latency"]


def value(record, name):
    return record["metrics"][name]["value"]


@needs_mpi
def test_the_suite_runs_four_cases_on_two_nodes_and_two_on_one(tool):
    tool.run(f"ep --ranks 4 {SMALL} ranks_per_node=2,auto")
    cases = {
        (r["benchmark"], r["params"]["ranks_per_node"], r["params"]["scope"]): r
        for r in tool.records()
    }
    assert len(cases) == len(tool.records())
    assert set(cases) == {
        (mode, *where) for mode in MODES for where in [(2, "node"), (2, "all"), (4, "all")]
    }
    for (mode, width, scope), record in cases.items():
        across = (width, scope) == (2, "all")
        assert record["status"] == "passed"
        assert record["emulated"]
        waits_for_host = mode == "ep.normal"
        assert ("host-initiated" in record["implementation"]["transport"]) == waits_for_host
        assert ("message_rows" in record["work"]) != waits_for_host
        assert record["implementation"]["hops"] == (2 if across and mode == "ep.normal" else 1)
        assert (record["work"]["dispatch_internode_bytes"] > 0) == across
        assert len(record["ranks"]) == 4
        for name in ("time", "dispatch_time", "combine_time"):
            percentiles = (record if name == "time" else record["metrics"][name])["percentiles"]
            assert percentiles["p50"] <= percentiles["p99"]
            assert all(value(rank, name) <= value(record, name) for rank in record["ranks"])


@needs_mpi
@pytest.mark.parametrize(
    "awkward",
    [
        "uneven=true routing=skewed dtype=bf16",
        "tokens=1 topk=1 experts=64",  # most experts, and some ranks, get nothing
        "masked=0.7,1 routing=one_hot",
    ],
)
def test_awkward_routes_arrive(tool, awkward):
    given = dict(word.split("=") for word in [*SMALL.split()[1:], *awkward.split()])
    settings = " ".join(f"{key}={text}" for key, text in given.items())
    tool.run(f"ep.normal ep.low_latency --ranks 4 --set {settings} ranks_per_node=2,4 epochs=3")
    assert set(tool.statuses()) == {"passed"}


@needs_mpi
def test_low_latency_messages_are_queued_whole_and_hold_the_fullest(tool):
    """A held stream would wait for its deadline if the host needed a count from it."""
    tool.run("ep.low_latency --ranks 2 --set tokens=24 hidden=256 topk=1 routing=one_hot")
    (record,) = tool.records()
    assert record["timing"]["timer"] == "device events"
    assert record["work"]["message_rows"] == 24


def test_bytes_are_counted_as_each_tool_counts_them(tool):
    tool.run("ep.normal ep.low_latency --set tokens=16")
    normal, low_latency = (record["work"] for record in tool.records())
    assert normal["dispatch_deepep_bytes"] == 16 * 7392
    assert normal["dispatch_mori_bytes"] == 16 * 7168
    assert normal["combine_local_bytes"] == 16 * 14336
    assert low_latency["dispatch_deepep_bytes"] == 16 * 8 * 7408
    assert low_latency["dispatch_mori_ll_bytes"] == 16 * 8 * 7168
    assert low_latency["dispatch_memory_bytes"] == 16 * (14336 + 8 * 7392)
    assert low_latency["combine_memory_bytes"] == 16 * 9 * 14336


@pytest.mark.parametrize(
    ("line", "facts"),
    [
        ("--ranks 3", ["256 experts", "3 ranks"]),
        ("--set topk=9 experts=8", ["topk (9)", "experts (8)"]),
        ("--set hidden=100", ["hidden (100)", "128"]),
        ("--ranks 4 --set ranks_per_node=3", ["4 ranks", "of 3"]),
        ("--set masked=10", ["from 0 to 1"]),
        ("--set tokens=65536 hidden=65536 topk=32", ["needs", "GiB"]),
    ],
)
def test_what_cannot_run_is_refused_with_its_numbers(tool, line, facts):
    said = tool.run(f"ep.low_latency {line}", code=2).stderr
    assert all(fact in said for fact in facts), said


def test_a_transport_is_never_swapped_for_another(tool):
    tool.run(f"ep.normal {SMALL} transport=nccl,peer", code=3)
    missing, peer = tool.records()
    assert (missing["status"], peer["status"]) == ("unsupported", "passed")
    assert "peer" in peer["implementation"]["transport"]


@needs_mpi
@pytest.mark.parametrize("fault", ["hang@2", "crash@2"])
def test_a_lost_rank_is_named(tool, fault):
    tool.run(f"ep --ranks 4 {SMALL} --inject {fault} --timeout 5", code=1)
    assert not processes_in(tool.folder)
    assert tool.statuses() == ["error", "passed"]
    assert "rank 2 " in tool.records()[0]["reason"]


@needs_mpi
def test_a_flipped_bit_is_found_on_its_rank(tool):
    tool.run(f"ep --ranks 4 {SMALL} uneven=false,true --inject corrupt@3", code=1)
    assert tool.statuses() == ["failed"] * 4
    assert all("on rank 3" in record["reason"] for record in tool.records())


@needs_mpi
def test_a_slow_rank_shows_in_its_own_figures(tool):
    tool.run(f"ep.normal --ranks 4 {SMALL} --inject slow:200@2")
    ranks = tool.records()[0]["ranks"]
    assert max(ranks, key=lambda rank: value(rank, "compute_time"))["rank"] == 2
    findings = json.loads(tool.call("diagnose", "out", "--json").stdout)["findings"]
    assert {finding["device"] for finding in findings} == {2}


@needs_mpi
def test_a_dense_all_to_all_delivers_every_token(tool):
    tool.run(f"{' '.join(MODES)} --ranks 2 {SMALL} transport=all_to_all masked=0.1")
    for record in tool.records():
        assert record["status"] == "passed"
        assert "all-to-all" in record["implementation"]["transport"]
