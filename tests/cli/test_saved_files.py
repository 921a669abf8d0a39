"""Every kind of text file gives the same result, however an editor or a shell saved it."""

import json
import re
import shutil
import subprocess

import llama_files
import pytest
from conftest import ROOT
from made_up import H200, answer, cost, launches, rate, record, write_run

FOLDER = "mes données"
SUITE = """name: é
benchmarks:
  - name: transfer.h2d
    params:
      size: [1.5KiB, 2kB]
      memory: pageable
"""
PROFILE = """models:
  - names: [NVIDIA H200]
    reason: étagère 4
    figures:
      - benchmark: transfer.h2d
        metric: bandwidth
        where: {memory: pinned}
        at_least: {size: 64MiB}
        expected: 80.5
"""
RECORDS = "".join(
    json.dumps(each, ensure_ascii=False) + "\n" for each in launches(50.5, host="nœud", model=H200)
)
MANIFEST = json.dumps({"schema": 1, "version": "9.8.7"}, indent=1) + "\n"
RUN = {"results.jsonl": RECORDS, "run.json": MANIFEST}
LOGS = {path.name: path.read_text() for path in sorted((ROOT / "tests/cli/logs").iterdir())}
PLAN = ["--backend", "cpu", "--dry-run"]

# Each kind's files, a command that reads them, and something that it must print.
KINDS = {
    "suite": ({"s.yaml": SUITE}, ["run", f"{FOLDER}/s.yaml", *PLAN], "size=1536"),
    "profile": (
        RUN | {"p.yaml": PROFILE},
        ["diagnose", FOLDER, "--profile", f"{FOLDER}/p.yaml"],
        "80.5 GB/s (étagère 4)",
    ),
    "run": (RUN, ["report", FOLDER, "--format", "md"], "9.8.7"),
    "logs": (LOGS, ["import", *(f"{FOLDER}/{name}" for name in LOGS), "--out", "out"], "81"),
    "config": (
        {"config.json": json.dumps(llama_files.CONFIG, indent=1) + "\n"},
        ["run", "train.llama", "--set", f"weights={FOLDER}", *PLAN],
        "train.llama",
    ),
}
WAYS = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16BE": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "UTF-16 with no mark": lambda text: text.encode("utf-16-le"),
    "UTF-32": lambda text: text.encode("utf-32"),
    "trailing spaces": lambda text: text.replace("\n", " \t \n").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \n")).encode(),
    "no final newline": lambda text: text.rstrip("\n").encode(),
}


def result_of(tool, kind, save=str.encode, env=None, **changed):
    files, words, _ = KINDS[kind]
    folder = tool.folder / FOLDER
    if not folder.exists():
        folder.mkdir()
        if kind == "config":
            llama_files.save_checkpoint(folder, llama_files.weights())
    for name, text in files.items():
        (folder / name).write_bytes(save(changed.get(name.split(".")[0], text)))
    if kind == "config":
        index = folder / "model.safetensors.index.json"
        index.write_bytes(save(json.dumps(json.loads(index.read_bytes()), indent=1)))
    shutil.rmtree(tool.out, ignore_errors=True)
    done = tool.call(*words, env=env)
    assert done.returncode != 2, done.stderr
    if kind == "logs":
        return done.returncode, str([{**each, "source": None} for each in tool.records()])
    return done.returncode, done.stdout


@pytest.mark.parametrize("kind", KINDS)
def test_the_way_of_saving_changes_nothing(tool, kind):
    plain = result_of(tool, kind)
    assert KINDS[kind][2] in plain[1]
    for way, save in WAYS.items():
        assert result_of(tool, kind, save) == plain, way


@pytest.mark.parametrize("kind", KINDS)
def test_a_locale_with_decimal_commas_changes_nothing(tool, kind, decimal_comma):
    assert result_of(tool, kind, env=decimal_comma) == result_of(tool, kind)


@pytest.fixture(scope="module")
def decimal_comma(tmp_path_factory):
    folder = tmp_path_factory.mktemp("locales")
    env = {"LOCPATH": str(folder), "LC_ALL": "de_DE"}
    script = 'localedef -i de_DE -f ISO-8859-1 "$LOCPATH/de_DE" && locale decimal_point'
    done = subprocess.run(["/bin/sh", "-c", script], env=env, capture_output=True, check=False)
    if done.stdout != b",\n":
        pytest.skip("localedef cannot make a German locale")
    return env


def recased(text, *words):
    return re.sub("|".join(map(re.escape, words)), lambda match: match[0].swapcase(), text)


@pytest.mark.parametrize(
    ("kind", "changed"),
    [
        ("suite", {"s": recased(SUITE, "transfer.h2d", "KiB", "kB", "pageable")}),
        ("suite", {"s": SUITE.replace("KiB", "\u00a0KiB").replace("pageable", '" pageable "')}),
        ("suite", {"s": SUITE.replace("memory: pageable", "<<: {memory: pageable, size: 1}")}),
        ("profile", {"p": recased(PROFILE, "transfer.h2d", "bandwidth", "pinned", "MiB")}),
        ("run", {"results": recased(RECORDS, "passed", "higher", "/s")}),
        ("run", {"results": RECORDS.replace("\n", "\n\ufeff")}),
        ("run", {"results": re.sub(r"(: \d+)([,}])", r"\1.0\2", RECORDS)}),
        ("config", {"config": recased(json.dumps(llama_files.CONFIG), '"llama"', "llama3")}),
        ("config", {"config": json.dumps(llama_files.CONFIG | {"hidden_size": 256.0})}),
    ],
    ids=range(9),
)
def test_another_spelling_changes_nothing(tool, kind, changed):
    assert result_of(tool, kind, **changed) == result_of(tool, kind)


@pytest.mark.parametrize(
    ("written", "standard"),
    [(cost(2000, "MS"), cost(2)), (rate(8, "gbit/s"), rate(1)), (rate(8000, "Mb/s"), rate(1))],
)
def test_a_unit_may_have_any_letter_case(tool, written, standard):
    for name, metric in (("a", written), ("b", standard)):
        write_run(tool, name, [record(metrics={"x": metric})])
    tables = [tool.call("report", name, "--format", "csv").stdout for name in "ab"]
    assert tables[0].replace("\na,", "\nb,") == tables[1]


@pytest.mark.parametrize(
    ("words", "text", "message"),
    [
        (
            "run FILE",
            SUITE.replace("[1.5KiB, 2kB]", "1,5KiB"),
            "FILE:5: size: '1,5KiB' has a comma",
        ),
        ("run FILE", SUITE.replace("2kB", "2,048"), "FILE:5: size: '048' starts with a zero"),
        ("run FILE", "benchmarks: [{params: {size: 1,5GiB}}]", "the comma before '5GiB'"),
        ("run kernel.gemm --set m=1,024", "", "never thousands or decimals"),
        (
            "run FILE",
            "a\nb\n".encode("utf-16") + b"\0\xd8c\0\n\0",
            "FILE:3: the file starts as UTF-16LE",
        ),
        ("doctor --profile FILE", PROFILE.replace("80.5", "80,5"), "FILE:9: '80,5' has a comma"),
        (
            "doctor --profile FILE",
            PROFILE + "        expected: 1",
            "FILE:10: 'expected' is given twice",
        ),
        ("doctor --profile FILE", f"{PROFILE}---\n{PROFILE}", "FILE:11: a file holds one profile"),
        ("diagnose FILE", RECORDS.replace("GB/s", "gb/s"), "FILE:1: the unit 'gb/s' may be bits"),
        ("diagnose FILE", json.dumps(record(), indent=1), "one whole record on each line"),
        ("diagnose FILE", json.dumps([record()]), "one whole record on each line"),
        ("import FILE --out out", LOGS["nccl.log"].replace("52.43", "52,43"), "here is a comma"),
        (
            "import FILE --out out",
            LOGS["deepep_intranode.log"].replace(".", ","),
            "here is a comma",
        ),
    ],
    ids=range(13),
)
def test_what_is_ambiguous_is_refused_with_its_cause(tool, words, text, message):
    tool.suite(text, "FILE")
    done = tool.call(*words.split())
    assert done.returncode == 2
    assert message in done.stderr


def test_a_run_resumes_after_an_editor_saved_it(tool):
    line = "kernel.memory --set size=4KiB,8KiB"
    tool.run(line)
    results, manifest = tool.out / "results.jsonl", tool.out / "run.json"
    torn = results.read_text().replace("\n", "\r\n")[:-40]
    manifest.write_text(manifest.read_text(), "utf-16")

    results.write_text(torn, "utf-16")
    assert "save it as UTF-8" in tool.run(f"{line} --resume", code=2).stderr
    assert results.read_bytes() == torn.encode("utf-16")

    results.write_text(torn, "utf-8-sig")
    tool.run(f"{line} --resume")
    kept = [json.loads(each) for each in results.read_bytes().splitlines()]
    assert [each["params"]["size"] for each in kept] == [4096, 8192]
    assert answer(tool, "diagnose", "out", code=0)["verdict"] == "unrated"
