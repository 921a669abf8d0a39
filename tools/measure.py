#!/usr/bin/env python3
"""Measures each case beside its peer, writes docs/performance.md's tables, and prints the targets.

It needs an H100 or H200, PyTorch, transformers and JAX. Results are kept in FOLDER, and a step that
is there already is not run again. Each table keeps the rows that were not measured.
"""

import argparse
import importlib.util
import json
import os
import pathlib
import shutil
import subprocess
import sys
import time

import speed_tables

TOOLS = pathlib.Path(__file__).resolve().parent
DOCUMENT = TOOLS.parent / "docs/performance.md"


class Sitting:
    """Each method is a part that can be asked for."""

    def __init__(self, program: pathlib.Path, folder: pathlib.Path) -> None:
        self.program, self.folder = program, folder

    def kernels(self) -> None:
        self.run("large", "--launches", "5")
        self.run("other")
        self.run("transfers", "--launches", "5")
        self.peer("kernels", "torch_peers.py", "memory", "transfer", "kernels", "ep")

    def throughput(self) -> None:
        self.run("gemm-attention", "--launches", "3")
        self.run("small-attention")
        self.peer("throughput", "torch_peers.py", "gemm", "attention")

    def portable(self) -> None:
        self.run("portable", ACCELBENCH_CUDA_KERNELS="portable")

    def pjrt(self) -> None:
        package = importlib.util.find_spec("jax_plugins")
        places = package.submodule_search_locations if package else None
        found = [
            path for place in places or [] for path in pathlib.Path(place).glob("*/*plugin.so")
        ]
        if not found:
            sys.exit("The pjrt part needs JAX's CUDA plug-in.")
        self.run("pjrt", "--backend", "pjrt", "--pjrt-plugin", str(found[0]))
        self.peer("pjrt", "jax_peers.py")

    def quick(self) -> None:
        self.run("quick")

    def pi0(self) -> None:
        self.run("pi0")
        self.run("pi0-sweep")

    def llm(self) -> None:
        self.run("llm")
        self.peer("decode", "decode_peer.py", "1", "64")
        self.peer("decode-tuned", "decode_peer.py", "1", "--tuned")

    def moe(self) -> None:
        self.run("moe")
        self.peer("moe", "torch_peers.py", "grouped_gemm")

    def ep(self) -> None:
        self.run("ep", "--ranks", "8", "--emulate")

    def training(self) -> None:
        self.run("training")
        for case in ("llama", "decoder", "pi0"):
            self.peer(f"training-{case}", "training_peers.py", case)
            self.peer(f"training-{case}-fp8", "training_peers.py", case, "--dtype", "fp8")

    def recipes(self) -> None:
        self.run("recipes")

    def run(self, name: str, *options: str, **environment: str) -> None:
        """The suite of that name in tools/targets, or else the shipped one."""
        out, suite = self.folder / name, TOOLS / f"targets/{name}.yaml"
        if (out / "cost.json").exists():
            return
        shutil.rmtree(out, ignore_errors=True)
        command = [self.program, "run", suite if suite.exists() else name, "--out", out, *options]
        start = time.monotonic()
        process = subprocess.Popen(command, env=os.environ | environment)
        _, status, usage = os.wait4(process.pid, 0)
        if status != 0:
            sys.exit(f"The {name} run failed; see {out}.")
        cost = {"seconds": time.monotonic() - start, "host_bytes": usage.ru_maxrss * 1024}
        (out / "cost.json").write_text(json.dumps(cost))

    def peer(self, name: str, script: str, *arguments: str) -> None:
        out = self.folder / f"peers-{name}.jsonl"
        if not out.exists():
            out.write_bytes(subprocess.check_output([sys.executable, TOOLS / script, *arguments]))


def replace_rows(document: str, table: speed_tables.Table) -> str:
    """The table follows a comment with its name, and a row begins with its case and its card."""
    lines, marker = document.split("\n"), f"<!-- table: {table.name} -->"
    if marker not in lines:
        sys.exit(f"The document has no line {marker}.")
    first = end = lines.index(marker) + 1
    while lines[end].startswith("|"):
        end += 1
    lines_of = {case_and_card(line): line for line in lines[first + 2 : end]}
    for row in table.rows:
        line = f"| {' | '.join(row)} |"
        lines_of[case_and_card(line)] = line
    rows = sorted(lines_of.values(), key=lambda line: case_and_card(line)[1])
    sides = ["---" if title in speed_tables.TEXT_COLUMNS else "--:" for title in table.titles]
    lines[first:end] = [f"| {' | '.join(table.titles)} |", f"|{'|'.join(sides)}|", *rows]
    return "\n".join(lines)


def case_and_card(line: str) -> tuple[str, ...]:
    return tuple(line.split("|")[1:3])


def main() -> None:
    parts = ["kernels", "throughput", "portable", "pjrt", "quick"]
    parts += ["pi0", "llm", "ep", "moe", "training", "recipes"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=pathlib.Path, help="one for each card and commit")
    parser.add_argument("--parts", nargs="*", choices=parts, default=parts, help="all by default")
    parser.add_argument(
        "--program", type=pathlib.Path, default=TOOLS.parent / "build/bin/accelbench"
    )
    parser.add_argument("--document", type=pathlib.Path, default=DOCUMENT)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for part in arguments.parts:
        getattr(Sitting(arguments.program, arguments.folder), part)()
    document = arguments.document.read_text()
    for table in speed_tables.tables_of(arguments.folder):
        document = replace_rows(document, table)
        for (case, card, *_), verdict in zip(table.rows, table.verdicts, strict=True):
            if verdict:
                print(f"{case} on {card}: {verdict}")
    arguments.document.write_text(document)


if __name__ == "__main__":
    main()
