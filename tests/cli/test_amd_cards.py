"""The hip plug-in on the posed cards of tests/cards."""

import json
import os

import pytest
from launching import needs_mpi
from posing import LAYERS, MODES, Bed
from test_hip import MAY_SKIP, with_card

POSED = [LAYERS / "amd-discipline.so", LAYERS / "amd-posed.so"]
FIRST = "GPU-bed0000000000000"
# One card in QPX mode, as an older driver lists it.
QUARTERS = "cards=4 partitions=4 same_uuid=4"
UPLOAD = "transfer.h2d --set size=4KiB"
ALL_REDUCE = "collective.all_reduce --ranks 2 --set size=4KiB"

pytestmark = pytest.mark.skipif(
    MAY_SKIP and not all(layer.exists() for layer in POSED),
    reason="the build has no hip back end with RCCL, or an AMD SMI from before ROCm 6.4",
)


@pytest.fixture
def bed(tool, monkeypatch):
    monkeypatch.delenv("HSA_NO_SCRATCH_RECLAIM", raising=False)
    folders = [str(LAYERS / "amd"), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
    return Bed(tool, "hip", LD_PRELOAD=" ".join(map(str, POSED)), LD_LIBRARY_PATH=":".join(folders))


def take_off_the_bus(bed, card):
    """As Linux shows a card that has fallen off it, beside one that has not."""
    bed.prefix = with_card(bed.tool.folder, "0x038000")
    for number, config in [(card, b"\xff" * 64), (0, b"\xff" * 4 + bytes(60))]:
        folder = bed.tool.folder / f"bus/0bed:e{number}:00.0"
        folder.mkdir()
        (folder / "config").write_bytes(config)


def host_in(folder):
    (host,) = json.loads((folder / "run.json").read_text())["hosts"]
    return host


def findings_of(diagnosis):
    return {(each["device"], each["kind"]) for each in diagnosis["findings"]}


def run_aside(bed, name, pose, line):
    bed.run(pose, line)
    bed.tool.out.rename(bed.tool.folder / name)


def test_doctor_names_each_faulty_card_of_eight_and_no_other(bed):
    take_off_the_bus(bed, 7)
    checks = bed.checks("ecc=1 dead_link=2 noisy_link=5 lost=7")
    problems = {
        (each["name"], each["subject"]): each
        for each in checks
        if each["state"] == "problem" and each["subject"].startswith("device ")
    }
    assert set(problems) == {
        ("ecc", "device 1"),
        ("peer_links", "device 2"),
        ("peer_links", "device 3"),
        ("peer_link_errors", "device 5"),
        ("lost", "device 7"),
    }
    assert problems["peer_links", "device 2"]["detail"] == "only 6 of 7 peer links are up"
    assert "fabric manager" not in problems["peer_links", "device 2"]["remedy"]


def test_doctor_reads_each_link_under_load(bed):
    assert bed.doctor("gfx=950 cards=1 narrow=0") == {("problem", "pcie_link", "device 0")}


def test_doctor_finds_a_dead_link_between_partitioned_cards(bed):
    remarks = bed.doctor("partitions=2 dead_link=2 lost=7")
    assert {each[1:] for each in remarks if each[0] == "problem"} == {
        ("peer_links", f"device {n}") for n in (2, 3, 4, 5)
    }


def test_error_counts_that_cannot_be_read_are_not_taken_for_zero(bed):
    bed.run("cards=1 ecc=0 no_counts=1", UPLOAD)
    (device,) = host_in(bed.tool.out)["devices"]
    assert device["details"]["max_pcie_width"] == 16
    assert not [name for name in device["details"] if name.startswith("health.")]


@pytest.mark.parametrize(("gfx", "fp8"), [(942, "FNUZ"), (950, "OCP")])
def test_transfers_reach_eight_cards_in_every_mode(bed, gfx, fp8):
    line = f"transfer.duplex --set devices=all size=4KiB {MODES} engine=copy,kernel"
    records = bed.run(f"gfx={gfx}", line)
    assert [record["status"] for record in records] == ["passed"] * 8
    assert len({member["device"]["uuid"] for member in records[0]["ranks"]}) == 8
    assert records[0]["ceiling"]["value"] is None
    for device in host_in(bed.tool.out)["devices"]:
        assert not device["partition"]
        assert (device["details"]["fp8_format"], device["details"]["peer_links"]) == (fp8, 7)


@pytest.mark.parametrize(
    ("pose", "endings"),
    [
        ("", ["", "-p1", "-p2", "-p3"]),
        ("no_smi=1", ["", "-p1", "-p2", "-p3"]),
        ("no_function=1", ["-0", "-1", "-2", "-3"]),
    ],
)
def test_partitions_that_share_a_uuid_are_each_opened(bed, pose, endings):
    (record,) = bed.run(f"{QUARTERS} {pose}", "transfer.peer --set size=4KiB")
    assert bed.seen() == {f"copy {a} {b}" for a in range(4) for b in range(4) if a != b}
    devices = [member["device"] for member in record["ranks"]]
    assert [device["uuid"] for device in devices] == [FIRST + ending for ending in endings]
    assert all(device["partition"] and "simulated" not in device for device in devices)


@pytest.mark.parametrize(
    ("pose", "uuid", "index"),
    [("", FIRST, 0), ("", FIRST + "-p2", 2), ("cards=1 hidden=2", FIRST + "-p2", 0)],
)
def test_a_partition_keeps_its_uuid_whichever_others_are_visible(bed, pose, uuid, index):
    (record,) = bed.run(f"{QUARTERS} {pose}", f"{UPLOAD} --devices {uuid}")
    assert (record["device"]["uuid"], record["device"]["index"]) == (uuid, index)


def test_compare_and_diagnose_name_the_one_slow_partition(bed):
    run_aside(bed, "base", QUARTERS, f"{UPLOAD} --launches 3")
    run_aside(bed, "new", f"{QUARTERS} slow=2", f"{UPLOAD} --launches 3")
    cases = json.loads(bed.tool.call("compare", "base", "new", "--json").stdout)["cases"]
    assert {(each["uuid"].removeprefix(FIRST), each["verdict"]) for each in cases} == {
        ("", "same"),
        ("-p1", "same"),
        ("-p2", "regressed"),
        ("-p3", "same"),
    }
    findings = json.loads(bed.tool.call("diagnose", "new", "--json").stdout)["findings"]
    assert {(each["device"], each["uuid"]) for each in findings} == {(2, FIRST + "-p2")}


def test_a_smaller_partition_is_not_blamed_for_its_size(bed):
    run_aside(bed, "halves", "cards=4 partitions=2", f"{UPLOAD} --launches 3")
    run_aside(bed, "eighth", "cards=1 hidden=7 partitions=8 slow=0", f"{UPLOAD} --launches 3")
    assert (
        json.loads(bed.tool.call("diagnose", "halves", "eighth", "--json").stdout)["findings"] == []
    )
    compared = json.loads(bed.tool.call("compare", "halves", "eighth", "--json").stdout)
    assert "compute partition" in json.dumps(compared["differences"])


def test_a_link_between_cards_is_not_set_beside_copies_within_one(bed):
    bed.run("cards=5 partitions=4", "transfer.peer --set size=4KiB --launches 3")
    assert json.loads(bed.tool.call("diagnose", "out", "--json").stdout)["findings"] == []


@needs_mpi
def test_collectives_give_each_rank_its_own_partition(bed):
    records = bed.run("partitions=4 same_uuid=4", "collective --ranks 8 --set size=4KiB")
    assert [record["status"] for record in records] == ["passed"] * 7
    assert not any(record.get("emulated") for record in records)
    assert {f"rank {n} of 8 on card {n}" for n in range(8)} <= bed.seen()


@needs_mpi
def test_the_conformance_suite_gives_each_rank_its_own_card(bed):
    bed.pass_conformance(ranks=3)
    assert {f"rank {n} of 3 on card {n}" for n in range(3)} <= bed.seen()


@needs_mpi
def test_wrong_data_in_a_collective_fails_it(bed):
    (record,) = bed.run("corrupts=1", "collective.all_gather --ranks 2 --set size=4KiB", code=1)
    assert "from rank 1" in record["reason"]


@needs_mpi
def test_rccl_starts_on_older_firmware_and_the_record_says_how(bed):
    (record,) = bed.run("cards=2", ALL_REDUCE)
    assert (record["status"], record["implementation"]["library"]) == ("passed", "RCCL")
    host = host_in(bed.tool.out)
    assert [device["details"]["scratch_reclaim"] for device in host["devices"]] == [False] * 2
    assert "HSA_NO_SCRATCH_RECLAIM" not in host["environment"]


@needs_mpi
def test_a_setting_that_rccl_refuses_is_named_and_accuses_no_card(bed, monkeypatch):
    monkeypatch.setenv("HSA_NO_SCRATCH_RECLAIM", "0")
    (record,) = bed.run("cards=2", ALL_REDUCE, code=3)
    assert record["status"] == "unsupported"
    assert "HSA_NO_SCRATCH_RECLAIM is set to other than 1" in record["reason"]


@needs_mpi
@pytest.mark.parametrize("gfx", [942, 950])
def test_eight_healthy_cards_are_accepted(bed, gfx):
    diagnosis = bed.accept(f"gfx={gfx}")
    assert (diagnosis["verdict"], diagnosis["findings"]) == ("pass", [])
    assert len(bed.tool.records()[-1]["ranks"]) == 8
    assert {f"copy {a} {b}" for a in range(8) for b in range(8) if a != b} <= bed.seen()


@needs_mpi
@pytest.mark.parametrize(
    ("fault", "findings"),
    [
        ("falls", {(1, "error")}),
        ("ecc", {(1, "ecc")}),
        ("ecc_rises", {(1, "ecc")}),
        ("narrow", {(1, "pcie_link")}),
        ("dead_link", {(1, "peer_links"), (2, "peer_links")}),
        ("noisy_link", {(1, "peer_link_errors")}),
    ],
)
def test_acceptance_names_the_card_and_its_fault(bed, fault, findings):
    assert findings_of(bed.accept(f"cards=3 {fault}=1", code=1)) == findings
    assert (bed.tool.out / "bad-hosts.txt").read_text().split() == ["test-bed"]


@needs_mpi
def test_acceptance_names_a_lost_card(bed):
    take_off_the_bus(bed, 1)
    assert findings_of(bed.accept("cards=3 lost=1", code=1)) == {(1, "lost")}
