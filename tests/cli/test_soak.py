import json
import re

from launching import value
from planting import run_with_fault

BLOCK = 4 << 20


def test_soak_holds_its_load_and_says_what_it_covered(tool):
    tool.run("soak --set duration=1 --set size=8MiB --devices 0,1")
    (record,) = tool.records()
    work = record["work"]
    assert record["check"]["compared"] >= work["iterations"] * work["downloaded_bytes"]
    assert [value(member, "memory_covered") for member in record["ranks"]] == [8 / 1024] * 2
    for seconds, mismatches in zip(
        *map(record["outputs"].get, ["seconds", "mismatches"]), strict=True
    ):
        assert seconds == sorted(seconds)
        assert seconds[-1] > 0.9
        assert mismatches == [0] * len(seconds)


def test_soak_runs_fp8_attention_and_among_several_devices_an_all_to_all(tool):
    tool.run("soak --set duration=0.2 size=8MiB --devices 0,1,2")
    (record,) = tool.records()
    assert {"kernel", "fp8.kernel", "attention.kernel", "all_to_all"} <= set(
        record["implementation"]
    )
    assert record["work"]["flops"] == 3 * 2 * 256 * 256 * 1024 + 4 * 128 * 256 * 2 * 64
    assert value(record, "all_to_all_bandwidth") > 0


def test_soak_that_covers_little_of_what_was_asked_is_incomplete(tool):
    done = tool.run("soak --set size=900MiB duration=10ms", code=3)
    (record,) = tool.records()
    assert value(record, "memory_covered") * 2**30 == record["work"]["iterations"] * BLOCK
    assert record["status"] == "unverified"
    assert re.search(r"of 900\S* MiB had been covered, which is \d+%", done.stdout)
    assert "memory_share" in done.stdout
    done = tool.call("diagnose", "out", "--json")
    assert (done.returncode, json.loads(done.stdout)["good_hosts"]) == (3, [])


def test_each_flipped_bit_is_counted_and_the_first_is_placed(tool):
    tool.run("soak --set duration=0.5 size=16MiB --devices 0,1 --inject corrupt", code=1)
    (record,) = tool.records()
    found = re.search(r"device (\d) in iteration \d+: offset \d+ of ", record["reason"])
    assert record["check"]["errors"] == {"blocks": 1, "products": 1, "transfers": 1, "messages": 1}
    assert record["outputs"]["mismatches"][int(found[1])][-1] == 3


def test_the_shortest_soak_is_struck_too(tool):
    tool.run("soak --set duration=1ms size=4MiB --inject corrupt", code=1)


def test_one_wrong_product_among_many_fails_soak(tool):
    line = "soak --set duration=2 size=8MiB"
    record = run_with_fault(tool, line, "element", **{"from": 40, "to": 41}, at=5)
    assert record["check"]["errors"]["products"] == 1


def test_soak_needs_a_duration(tool):
    assert "duration above 0" in tool.run("soak --set duration=0", code=2).stderr
