"""What a new user types before reading the manual."""

import json
import os
import pty
import re
import subprocess

from conftest import PROGRAM
from made_up import record, write_run


def test_list_takes_a_suite(tool):
    listed = json.loads(tool.call("list", "pcie-single-chip", "--json").stdout)
    names = [benchmark["name"] for benchmark in listed["benchmarks"]]
    assert names == ["transfer.h2d", "transfer.d2h", "transfer.duplex"]


def test_list_takes_whatever_run_takes(tool):
    words = [tool.suite("benchmarks: [soak]"), "EP.", "ep.normal", "--json"]
    listed = json.loads(tool.call("list", *words).stdout)["benchmarks"]
    assert [benchmark["name"] for benchmark in listed] == ["soak", "ep.low_latency", "ep.normal"]


def test_a_folder_stands_for_the_runs_in_it(tool):
    (tool.folder / "runs/not-a-run").mkdir(parents=True)
    for host in ["n0", "n1"]:
        write_run(tool, f"runs/{host}", [record(host=host)])
    assert "Good hosts (2): n0,n1" in tool.call("diagnose", "runs").stdout
    assert tool.call("diagnose", "runs/not-a-run").returncode == 2
    assert "name one, such as runs/n1" in tool.call("compare", "runs/n0", "runs").stderr


def test_a_setting_may_name_its_benchmark_or_prefix(tool):
    settings = "size=1KiB transfer.size=2KiB transfer.d2h.size=3KiB"
    plan = tool.run(f"kernel.memory transfer.h2d transfer.d2h --dry-run --set {settings}").stdout
    assert re.findall(r"size=(\w+)", plan) == ["1KiB", "2KiB", "3KiB"]


def test_devices_that_are_alike_share_a_line(tool):
    plan = tool.run("kernel.launch --dry-run --devices 0-2,4").stdout
    assert re.findall(r"  (devices? \S+): ", plan) == ["devices 0-2", "device 4"]


def test_a_collective_of_one_rank_says_how_to_get_more(tool):
    assert "add --ranks N" in tool.run("collective.all_reduce --set size=4KiB", code=3).stdout


def test_help_names_arguments_as_the_manual_does(tool):
    assert "compare [OPTIONS] BASE... CANDIDATE" in tool.call("help", "compare").stdout
    assert "accelbench [OPTIONS] [COMMAND]" in tool.call("help").stdout


def test_a_report_is_markdown_on_a_terminal_and_html_in_a_pipe(tool):
    write_run(tool, "one", [record()])
    assert tool.call("report", "one").stdout.startswith("<!doctype")
    terminal, other_end = pty.openpty()
    subprocess.run(
        [PROGRAM, "report", "one"], cwd=tool.folder, stdout=other_end, timeout=60, check=True
    )
    assert os.read(terminal, 2) == b"# "
    os.close(terminal)
    os.close(other_end)


def test_only_the_power_cap_is_called_healthy(tool):
    tool.run("kernel.launch")
    (capped,) = tool.records()
    capped["telemetry"] = {"throttle_reasons": ["power_cap", "thermal"]}
    (tool.out / "results.jsonl").write_text(json.dumps(capped) + "\n")
    printed = tool.run("--resume").stdout
    assert "held back: power_cap, as a healthy card's are" in printed
    assert "held back: thermal\n" in printed
