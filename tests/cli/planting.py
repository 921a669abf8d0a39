"""Runs accelbench on the mock of faulty hardware in tests/support."""

import pytest
from conftest import BUILD

MOCK = BUILD / "tests" / "faulty-device.so"


def planted(fault, **settings):
    """The environment that plants it."""
    if not MOCK.exists():
        pytest.skip("the mock of faulty hardware needs MPI's header")
    env = {name.upper(): str(value) for name, value in settings.items()}
    return env | {"FAULT": fault, "LD_PRELOAD": str(MOCK)}


def run_with_fault(tool, line, fault, **settings):
    """Returns the run's one record, which must have failed, and after the fault had struck."""
    tool.run(line, code=1, env=planted(fault, **settings))
    assert (tool.folder / "struck").exists()
    (record,) = tool.records()
    assert record["status"] == "failed", record["reason"]
    assert not record["metrics"]
    return record
