import json
import os
import pathlib
import subprocess

import jsonschema
import pytest

ROOT = pathlib.Path(__file__).resolve().parents[2]
BUILD = pathlib.Path(os.environ.get("ACCELBENCH_BUILD", ROOT / "build"))
PROGRAM = str(BUILD / "bin" / "accelbench")
SCHEMA = jsonschema.Draft7Validator(json.loads((ROOT / "data/record.schema.json").read_text()))


def records_in(folder):
    """Every record that any test reads is held to the schema."""
    records = [json.loads(line) for line in (folder / "results.jsonl").read_text().splitlines()]
    for record in records:
        SCHEMA.validate(record)
    return records


class Tool:
    """Runs accelbench in a scratch folder."""

    def __init__(self, folder):
        self.folder = folder
        self.out = folder / "out"

    def call(self, *words, prefix=(), env=None, **options):
        return subprocess.run(
            [*prefix, PROGRAM, *words],
            cwd=self.folder,
            env={**os.environ, **(env or {})},
            capture_output=True,
            text=True,
            timeout=300,
            check=False,
            **options,
        )

    def run_words(self, line):
        return ["run", *line.split(), "--backend", "cpu", "--out", str(self.out)]

    def run(self, line, code=0, **options):
        done = self.call(*self.run_words(line), **options)
        assert done.returncode == code, done.stdout + done.stderr
        return done

    def start(self, line):
        return subprocess.Popen(
            [PROGRAM, *self.run_words(line)],
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def suite(self, text, name="suite.yaml"):
        (self.folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return name

    def records(self):
        return records_in(self.out)

    def statuses(self):
        return [record["status"] for record in self.records()]


@pytest.fixture
def tool(tmp_path):
    return Tool(tmp_path)
