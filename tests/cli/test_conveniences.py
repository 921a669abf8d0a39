"""What a new user types before reading the manual."""

import json
import os
import pty
import subprocess

from conftest import PROGRAM
from made_up import record, write_run


def test_list_takes_a_suite(tool):
    listed = json.loads(tool.call("list", "pcie-single-chip", "--json").stdout)
    names = [benchmark["name"] for benchmark in listed["benchmarks"]]
    assert names == ["transfer.h2d", "transfer.d2h", "transfer.duplex"]


def test_a_folder_stands_for_the_runs_in_it(tool):
    (tool.folder / "runs/not-a-run").mkdir(parents=True)
    for host in ["n0", "n1"]:
        write_run(tool, f"runs/{host}", [record(host=host)])
    assert "Good hosts (2): n0,n1" in tool.call("diagnose", "runs").stdout
    assert tool.call("diagnose", "runs/not-a-run").returncode == 2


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
