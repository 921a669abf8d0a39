"""A checkpoint or a data set defines a case by its contents, wherever it lies."""

import shlex
import shutil

import llama_files
import pi0_files
import pytest
from made_up import answer

LLAMA = "train.llama --set sequence=16 steps=2 weights={0}/llama data={0}/text.bin"
INFER = "pi0.infer --set dtype=fp32 steps=1 weights={0}/pi0 inputs={0}/in.safetensors"
TRAIN = "train.pi0 --set steps=1 batch=1 cameras=1 prompt=4 horizon=4 weights={0}/pi0"


def furnish(folder):
    folder.mkdir()
    llama_files.save_checkpoint(folder / "llama", llama_files.weights())
    (folder / "text.bin").write_bytes(llama_files.token_file(list(range(64))))
    pi0_files.save(folder / "pi0/model.safetensors", pi0_files.weights())
    pi0_files.save(folder / "in.safetensors", pi0_files.inputs())


def change_last_value(path):
    data = bytearray(path.read_bytes())
    data[-4] ^= 1
    path.write_bytes(data)


def run(tool, line, out, *more, code=0):
    done = tool.call("run", *line.split(), "--backend", "cpu", "--out", out, *more)
    assert done.returncode == code, done.stdout + done.stderr


def verdicts(tool, base, candidate):
    return {case["verdict"] for case in answer(tool, "compare", base, candidate, code=3)["cases"]}


@pytest.mark.parametrize(
    ("line", "file"),
    [
        (LLAMA, "llama/*.safetensors"),
        (LLAMA, "text.bin"),
        (INFER, "pi0/*"),
        (INFER, "in.safetensors"),
        (TRAIN, "pi0/*"),
    ],
    ids=["llama", "tokens", "pi0", "observation", "pi0-training"],
)
def test_a_copy_is_the_same_case_and_a_changed_file_is_not(tool, line, file):
    furnish(tool.folder / "a")
    shutil.copytree(tool.folder / "a", tool.folder / "b")
    run(tool, line.format("a"), "first")
    run(tool, line.format("b"), "copied")
    assert verdicts(tool, "first", "copied") - {"same"} == {"inconclusive"}

    change_last_value(min((tool.folder / "a").glob(file)))
    run(tool, line.format("a"), "changed")
    assert verdicts(tool, "first", "changed") == {"missing"}

    # A run that is resumed must not file the new contents under the old digest.
    (tool.folder / "first/results.jsonl").write_text("")
    assert tool.call("run", "--resume", "--out", "first").returncode == 3
    records = (tool.folder / "first/results.jsonl").read_text()
    assert "not the file that the run was planned with" in records


def test_a_findings_command_names_the_files_and_works(tool):
    furnish(tool.folder / "a")
    run(tool, INFER.format("a"), "bad", "--inject", "corrupt", code=1)
    words = shlex.split(answer(tool, "diagnose", "bad", code=1)["findings"][0]["reproduce"])
    assert "weights=a/pi0" in words
    assert tool.call(*words[words.index("run") :], "--dry-run").returncode == 0
