"""What can be asked of the hip back end without an AMD card."""

import json
import os
import re
import shutil
import subprocess

import pytest
from conftest import BUILD

PLUGIN = BUILD / "lib/accelbench/hip.so"
LAUNCH = ["run", "kernel.launch", "--out", "out"]
MAY_SKIP = "ACCELBENCH_NEEDS_HIP" not in os.environ

needs_plugin = pytest.mark.skipif(
    MAY_SKIP and not PLUGIN.exists(), reason="this build has no hip back end"
)
needs_no_card = pytest.mark.skipif(os.path.exists("/dev/kfd"), reason="this host has AMD's driver")


@needs_plugin
@needs_no_card
def test_it_loads_and_finds_no_device(tool):
    done = tool.call(*LAUNCH, "--backend", "hip")
    assert done.returncode == 2
    (line,) = done.stderr.splitlines()
    assert "the hip back end is not available: no device: /dev/kfd is missing" in line
    assert not tool.out.exists()

    checks = json.loads(tool.call("doctor", "--json").stdout)["checks"]
    (check,) = [each for each in checks if (each["name"], each["subject"]) == ("backend", "hip")]
    assert check["state"] == "absent"
    assert "no device" in check["detail"]


@needs_plugin
def test_a_runtime_that_does_not_load_is_named(tool):
    needed = subprocess.check_output(["readelf", "--dynamic", PLUGIN], text=True)
    runtime = re.search(r"libamdhip64[.\w]+", needed)[0]
    (tool.folder / runtime).write_text("not a library")
    done = tool.call(*LAUNCH, "--backend", "hip", env={"LD_LIBRARY_PATH": str(tool.folder)})
    assert done.returncode == 2
    (line,) = done.stderr.splitlines()
    assert runtime in line


def with_card(folder, kind):
    """A prefix that runs a command on a host whose PCI bus has one card of AMD's."""
    card = folder / "bus/0000:05:00.0"
    card.mkdir(parents=True)
    (card / "vendor").write_text("0x1002\n")
    (card / "class").write_text(kind + "\n")
    mount = 'mount --bind "$0" /sys/bus/pci/devices && exec "$@"'
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, str(card.parent)]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"], check=False).returncode:
        pytest.skip("this user cannot make a mount namespace")
    return prefix


@needs_no_card
@pytest.mark.skipif(os.path.exists("/dev/nvidiactl"), reason="auto would choose the NVIDIA card")
@pytest.mark.parametrize(
    ("kind", "env", "refused"),
    [
        ("0x120000", {}, True),
        ("0x120000", {"HIP_VISIBLE_DEVICES": ""}, False),
        ("0x038000", {}, False),
    ],
)
def test_auto_does_not_measure_the_cpu_beside_an_unusable_card(tool, kind, env, refused):
    done = tool.call(*LAUNCH, prefix=with_card(tool.folder, kind), env=env)
    assert done.returncode == (2 if refused else 0), done.stderr
    assert ("this host has an AMD accelerator, but the hip" in done.stderr) == refused
    assert tool.out.exists() != refused
