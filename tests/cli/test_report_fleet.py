"""What a report says of single cards and links, in a host or in a fleet."""

import csv
import io
import itertools
import re

import pytest
from made_up import HOSTILE, host, rate, record, write_run
from test_report import report

TIME = "2026-04-11T03:00:00Z"


def card(name, index):
    return {
        "index": index,
        "name": "Made-up",
        "uuid": f"GPU-{name}-{index}",
        "serial": f"SN{name}{index}",
        "pci_address": f"0000:{index}a:00.0",
    }


def sensors(hottest=61, **counters):
    levels = {"temperature_c": {"median": 50, "max": hottest}, "power_w": {"median": 655.5}}
    return {"readings": 9, "energy_j": 77, "ecc_corrected": 0, **levels, **counters}


def measured(name, index, value=50, **fields):
    common = {"time": TIME, "run_id": "r-7f3a", "telemetry": sensors()}
    return {**record(value, name), "device": card(name, index), **common, **fields}


def failed_soak(name="n0"):
    telemetry = [sensors(), sensors(93, ecc_uncorrected=2, nvlink_errors=17)]
    return measured(
        name,
        0,
        benchmark="soak",
        params={"devices": 2},
        status="failed",
        reason="silent corruption",
        failure={"kind": "wrong_data", "suspects": [1]},
        metrics={},
        ranks=[
            {"host": name, "device": card(name, i), "metrics": {}, "telemetry": telemetry[i]}
            for i in (0, 1)
        ],
        outputs={
            "seconds": [[10, 20, 30], [11, 21, 31]],
            "mismatches": [[0, 0, 0], [0, 3, 3]],
            "temperature_c": [[60, 61], [None, 88, 93]],
        },
    )


def rows_of(tool, run):
    rows = list(csv.DictReader(io.StringIO(report(tool, run, "--format", "csv"))))
    assert all(None not in row and None not in row.values() for row in rows)
    return rows


@pytest.mark.parametrize("form", ["html", "md"])
def test_a_report_has_what_a_vendor_asks_for(tool, form):
    described = {**host("n0"), "devices": [{"index": 1, "details": {"a_new_counter": 512}}]}
    write_run(tool, "run", [failed_soak()], [described])
    text = report(tool, "run", "--format", form)
    (own,) = [
        part
        for part in re.split("<details class=card|\n### ", text)[1:]
        if "serial number SNn01" in part
    ]
    for fact in (TIME, "r-7f3a", "GPU-n0-1", "0000:1a:00.0", "93 °C", "656 W", "a_new_counter=512"):
        assert fact in own
    assert "ecc_uncorrected=2 nvlink_errors=17" in own
    assert "energy_j" not in own
    assert "as a group" not in own
    assert text.count("failed, as a group") == 1
    assert ("88 to 93" if form == "html" else "| mismatches | 0 | 3 | 0 | 3 | 21 s |") in own


def test_the_csv_has_it_for_each_rank_of_a_failed_record(tool):
    described = {**host("n0"), "devices": [{"index": 1, "details": {"remapped_rows": 4}}]}
    write_run(tool, "run", [failed_soak()], [described])
    rows = rows_of(tool, "run")
    assert ",".join(rows[0]).startswith(
        "run,benchmark,params,host,device,model,part,peer,metric,value,unit,better,min,max,"
        "launches,status,reason,rank,"
    )
    own = [row for row in rows if row["uuid"] == "GPU-n0-1"]
    (rank,) = [row for row in own if row["part"] == "rank"]
    assert rank.items() >= {
        ("status", "failed"),
        ("time", TIME),
        ("run_id", "r-7f3a"),
        ("serial", "SNn01"),
        ("pci_address", "0000:1a:00.0"),
        ("temperature_c", "93"),
        ("power_w", "655.5"),
        ("ecc_corrected", "0"),
        ("ecc_uncorrected", "2"),
        ("pcie_replays", ""),
        ("errors", "ecc_uncorrected=2 nvlink_errors=17"),
    }
    heat = [(row["seconds"], row["value"]) for row in own if row["metric"] == "temperature_c"]
    assert heat == [("21", "88"), ("31", "93")]
    assert [row["details"] for row in own if row["part"] == "card"] == ["remapped_rows=4"]


def test_a_row_has_the_time_of_each_launch_and_of_its_failure(tool):
    later = "2026-04-11T03:05:00Z"
    broken = {"status": "error", "reason": "a crash", "metrics": {}}
    write_run(tool, "run", [measured("n0", 0), measured("n0", 0, launch=1, time=later, **broken)])
    (row,) = rows_of(tool, "run")
    assert (row["time"], row["launch_times"]) == (later, f"{TIME} {later}")


def test_a_replaced_card_keeps_its_own_history(tool):
    old = {**measured("n0", 0), "device": card("old", 0), "telemetry": sensors(ecc_corrected=9)}
    device = {**card("n0", 0), "details": {"remapped_rows": 4}}
    write_run(tool, "run", [old, measured("n0", 0)], [{**host("n0"), "devices": [device]}])
    assert {(r["uuid"], r["ecc_corrected"], r["details"]) for r in rows_of(tool, "run")} == {
        ("GPU-old-0", "9", ""),
        ("GPU-n0-0", "0", ""),
        ("GPU-n0-0", "", "remapped_rows=4"),
    }


def test_run_json_names_the_card_where_a_record_does_not(tool):
    write_run(tool, "run", [record()], [{**host("n0"), "devices": [card("n0", 0)]}])
    assert "PCI address 0000:0a:00.0" in report(tool, "run")


def test_a_cards_text_stays_text(tool):
    device = {"index": 0, **dict.fromkeys(["name", "uuid", "serial", "pci_address"], HOSTILE)}
    odd = measured(
        "n0",
        0,
        device=device,
        run_id=HOSTILE,
        telemetry={HOSTILE: 1, "throttle_reasons": [HOSTILE]},
        outputs={"seconds": [[1, 2]], HOSTILE: [[1, 2]]},
    )
    write_run(tool, "run", [odd], [host("n0", **{HOSTILE: HOSTILE})])
    cells = [cell for row in rows_of(tool, "run") for cell in row.values()]
    assert not any(cell.startswith(("=", "+", "-", "@")) for cell in cells)
    assert not re.search("<script|<img", report(tool, "run"))
    assert not re.search(r"<|[^\\]\]\(", report(tool, "run", "--format", "md"))


def test_a_fleets_report_is_small_and_has_the_bad_cards_in_full(tool):
    fleet = [measured(f"n{h:04}", d) for h in range(1024) for d in range(8)]
    fleet[-1] = measured("n1023", 7, 20)
    write_run(tool, "run", [*fleet, failed_soak("n1000")])
    page = report(tool, "run")
    assert len(page) < 400_000
    in_full = re.findall("serial number (SN[^ ]*)", page)
    assert {"SNn10237", "SNn10001"} <= set(in_full)
    assert "SNn00050" not in in_full


def fabric(hosts, is_slow):
    def speed(a, b):
        return 370 if a // 8 == b // 8 else 24 if is_slow(a, b) else 48

    ranks = range(8 * hosts)
    return record(
        host="n00",
        benchmark="collective.pairs",
        params={"ranks": len(ranks)},
        ranks=[{"host": f"n{i // 8:02}", "device": card(i // 8, i % 8)} for i in ranks],
        matrix=[
            {"from": a, "to": b, "metrics": {"bandwidth": rate(speed(a, b))}}
            for a, b in itertools.permutations(ranks, 2)
        ],
    )


def links_in(tool, made_up):
    page = report(tool, write_run(tool, "run", [made_up]))
    return re.search("<section id=links>.*?</section>", page, re.DOTALL)[0]


@pytest.mark.parametrize(
    ("is_slow", "red", "worst"),
    [
        (lambda a, b: (a, b) == (500, 300), "n62 to n37: 1 of 64", [("n37", "4"), ("n62", "4")]),
        (lambda *ends: 141 in ends, "n17 to n18 … n63: 368 of 2944", [("n17", "5")]),
        (
            lambda a, b: 5 in (a % 8, b % 8),
            "5 to 0 … 7: 32256 of 32256",
            [(f"n{i:02}", "5") for i in range(16)],
        ),
        (
            lambda a, b: (a // 64 == 4) != (b // 64 == 4),
            "n00 to n32 … n39: 512 of 512",
            [(f"n{i}", "0, 1, 2, 3, 4, 5, 6, 7") for i in range(32, 40)],
        ),
    ],
    ids=["link", "nic", "rail", "leaf"],
)
def test_the_link_map_shows_a_fault_among_512_ranks(tool, is_slow, red, worst):
    links = links_in(tool, fabric(64, is_slow))
    assert f"{red} slow" in re.findall("<rect class=slow[^>]*><title>([^<]*)", links)
    assert re.findall(r"<tr><td[^>]*>(n\d+)<td[^>]*>([^<]*)", links) == worst
    assert len(links) < 100_000


@pytest.mark.parametrize("hosts", [2, 9])
def test_a_link_between_hosts_is_held_against_its_own_kind(tool, hosts):
    links = links_in(tool, fabric(hosts, lambda *_: False))
    assert "class=fast" in links
    assert "class=slow" not in links
    assert "370.0 GB/s within a host and 48.0 GB/s between hosts" in links
