import re

from launching import value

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


def test_soak_counts_only_the_memory_that_it_reached(tool):
    tool.run("soak --set duration=1ms --set size=256MiB")
    (record,) = tool.records()
    assert value(record, "memory_covered") * 2**30 == record["work"]["iterations"] * BLOCK < 2**28


def test_one_flipped_bit_is_reported_with_its_iteration_and_offset(tool):
    tool.run("soak --set duration=0.5 --set size=16MiB --inject corrupt", code=1)
    (record,) = tool.records()
    found = re.search(r"device 0 in iteration (\d+): offset (\d+) of the memory", record["reason"])
    iteration, offset = map(int, found.groups())
    assert offset == iteration % 4 * BLOCK + BLOCK // 3
    assert record["check"]["errors"] == {"blocks": 1, "products": 1, "transfers": 1}
    assert record["outputs"]["mismatches"][0][-1] == 3


def test_soak_needs_a_duration(tool):
    assert "duration above 0" in tool.run("soak --set duration=0", code=2).stderr
