"""The manual's commands, suites and links."""

import json
import os
import re
import shlex
import shutil
import subprocess

import pytest
from conftest import PROGRAM, ROOT
from launching import needs_mpi
from stand_ins import LOGS
from surface import surface

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MANUAL = "".join(page.read_text() for page in PAGES)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

# A file comes before a shipped suite of the same name, so these make the commands brief.
SMALL = {
    "quick": "kernel.launch",
    "kernels": "{name: kernel.gemm, params: {m: 32, n: 32, k: 32}}",
    "transfer.h2d": "{name: transfer.h2d, params: {size: 4KiB}}",
    "transfer.d2h": "{name: transfer.d2h, params: {size: 4KiB}}",
    "pcie-single-vm": "{name: transfer.h2d, params: {size: 4KiB, devices: all}}",
    "collectives": "{name: collective.all_reduce, params: {size: 4KiB}}",
    "ep": "{name: ep.normal, params: {tokens: 4, hidden: 128}}",
}
# The reader's own files, which the pages name.
LOG_FILES = {
    "nccl-tests.log": "nccl.log",
    "slurm-104.out": "nccl.log",
    "nvbandwidth.json": "nvbandwidth.json",
    "logs/n1.txt": "nvbandwidth.log",
}
NEEDS_MORE = re.compile(r"--pjrt-plugin|--backend (cuda|hip|pjrt)|--set weights=")


def blocks_in(page, language):
    return re.findall(rf"^ *```{language}\n(.*?)^ *```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands_in(page):
    """Each with two ranks in place of any launcher."""
    lines = "".join(blocks_in(page, "sh")).replace("\\\n", " ").splitlines()
    found = (
        re.match(r" *(?:((?:srun|mpirun) .*? )|build/bin/)?accelbench ([^#]*)", x) for x in lines
    )
    return [
        each[2].strip() + " --ranks 2" * bool(each[1] and each[2].startswith("run "))
        for each in found
        if each
    ]


def type_in(folder, command, codes):
    line = f"{shlex.quote(PROGRAM)} {command}"
    done = subprocess.run(
        ["bash", "-c", line], cwd=folder, capture_output=True, text=True, timeout=120, check=False
    )
    assert done.returncode in codes, f"accelbench {command}\n{done.stdout}{done.stderr}"


def furnish(tool):
    for name, entry in SMALL.items():
        tool.suite(f"benchmarks: [{entry}]", name)
    (tool.folder / "logs").mkdir()
    for name, log in LOG_FILES.items():
        shutil.copy(LOGS / log, tool.folder / name)
    tool.suite(json.dumps({"models": []}), "site.yaml")
    tool.call("import", LOGS / "torchtitan.log", "--out", "runs/llama")


@needs_mpi
@pytest.mark.skipif(os.path.exists("/dev/nvidiactl"), reason="the commands would take the GPU")
@pytest.mark.parametrize("page", filter(commands_in, PAGES), ids=lambda page: page.name)
def test_the_commands_work_in_the_order_shown(tool, page):
    """A run is planned in full, and made if it has a small stand-in. A job is only written."""
    furnish(tool)
    bare = tool.folder / "bare"
    bare.mkdir()
    (bare / "tools").symlink_to(ROOT / "tools")
    shutil.copy(tool.folder / "site.yaml", bare)
    for command in commands_in(page):
        if NEEDS_MORE.search(command) or "--resume" in command:
            continue
        verb, *chosen = command.split(" --")[0].split()
        if verb in ("run", "submit"):
            type_in(bare, command + " --dry-run" * ("--dry-run" not in command), {0})
        if verb == "run" and chosen and set(chosen) <= set(SMALL):
            type_in(tool.folder, command, {0})
        elif verb in ("compare", "diagnose", "doctor"):
            type_in(tool.folder, command, {0, 1, 3})  # the verdict is this machine's
        elif verb not in ("run", "submit"):
            type_in(tool.folder, command, {0})


def test_the_commands_within_sentences_work(tool):
    """A word in capitals stands for something of the reader's."""
    (tool.folder / "tools").symlink_to(ROOT / "tools")
    commands = set(re.findall(r"`accelbench ([^`A-Z]+)`", MANUAL))
    assert len(commands) > 3
    for command in commands:
        type_in(tool.folder, command + " --dry-run" * command.startswith("run"), {0, 1, 3})


def test_every_option_benchmark_and_suite_is_in_the_manual():
    """A new benchmark is one file, and needs its place here only once a release offers it."""
    releases = ROOT.glob("tests/cli/compatibility/*/surface.txt")
    released = {fact for path in releases for fact in path.read_text().splitlines()}
    facts = [f.split() for f in surface() if f in released or not f.startswith("benchmark ")]
    names = {fact[-1] for fact in facts if fact[0] in ("flag", "benchmark", "suites")}
    assert names - set(re.findall(r"[\w.-]+", MANUAL)) == {"-h", "--help", "--version"}


def test_the_files_that_the_manual_names_exist():
    paths = set(
        re.findall(r"(?<![\w/.-])(?:tools|tests|src|deploy|data|suites)/[\w./-]*\w", MANUAL)
    )
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_suites_and_profiles_are_valid(tool):
    examples = [text for page in PAGES for text in blocks_in(page, "yaml")]
    suites = [text for text in examples if re.search("^benchmarks:", text, re.MULTILINE)]
    profiles = [text for text in examples if text.startswith("models:")]
    assert suites
    assert profiles
    for text in suites:
        tool.run(tool.suite(text) + " --dry-run")
    for text in profiles:
        tool.run("kernel.launch --dry-run --profile " + tool.suite(text))


def anchors_of(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@each_page
def test_links_and_make_targets_exist(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"
    targets = re.search(r"\.PHONY:(.*)", (ROOT / "Makefile").read_text())[1].split()
    assert set(re.findall(r"(?m)(?:^|`)make ([a-z-]+)", page.read_text())) <= set(targets)


def test_the_readme_lists_every_page():
    assert [
        page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()
    ] == []
