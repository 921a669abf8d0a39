"""Imports other tools' output, and finds figures in the records."""

import pytest
from conftest import ROOT

LOGS = ROOT / "tests/cli/logs"


def imported(tool, path, *words, code=0):
    done = tool.call("import", str(path), *words, "--out", "out")
    assert done.returncode == code, done.stdout + done.stderr
    return tool.records()


def edited(tool, name, edit, new_name=None):
    return tool.suite(edit((LOGS / name).read_text()), new_name or name)


def holds(records, benchmark, params, **metrics):
    """Whether one record of this case has these figures."""
    return any(
        r["benchmark"] == benchmark
        and params.items() <= r["params"].items()
        and {name: r["metrics"].get(name, {}).get("value") for name in metrics}
        == pytest.approx(metrics, rel=1e-4)
        for r in records
    )


def status_of(record):
    return "inconclusive" if record.get("inconclusive") else record["status"]


def places(records, status):
    """The hosts and devices of the records that have this status."""
    return [(r["host"], r["device"]["index"]) for r in records if status_of(r) == status]
