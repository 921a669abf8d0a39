#!/usr/bin/env python3
"""Usage: tidy.py BUILD [FILE...]

Runs clang-tidy on the files of a build, skipping those that passed with the same contents.

Nearly all of its time goes to the libraries' headers, so files that are compiled alike are joined
and checked as one. Only a pass counts for them all: a file that is blamed is checked again alone.
"""

import bisect
import collections
import concurrent.futures
import dataclasses
import functools
import hashlib
import itertools
import json
import os
import pathlib
import re
import shlex
import subprocess
import sys
import tempfile

ROOT = pathlib.Path(__file__).resolve().parents[1]
TIDY = "clang-tidy-19"
PASSED = (
    pathlib.Path(os.environ.get("XDG_CACHE_HOME", pathlib.Path.home() / ".cache"))
    / "accelbench-tidy"
)
# Clang's CUDA wrapper still includes these, which CUDA 13 no longer has.
DROPPED_CUDA_HEADERS = ["texture_fetch_functions.h"]
UNNAMED_NAMESPACE = re.compile(r"^namespace \{$(.*?)^\}  // namespace$", re.MULTILINE | re.DOTALL)
# The name that a line defines, if it starts in the first column.
DEFINITION = re.compile(
    r"^(?:(?:class|struct|enum class|enum) (\w+)|\w[^=(\n]*[ *&]([A-Za-z]\w*)(?:\(| =|\{))",
    re.MULTILINE,
)


def flags_for(command: str, build: pathlib.Path) -> list[str]:
    """Keeps what decides the code's meaning, from a g++ or nvcc command."""
    words = shlex.split(command.replace("-isystem ", "-isystem=").replace("-isystem=", "-isystem"))
    flags = [
        "-std=c++20",
        *(w for w in words if w.startswith(("-I", "-isystem", "-D", "-fopenmp"))),
    ]
    nvcc = next((word for word in words if word.endswith("nvcc")), None)
    if nvcc is None:
        return flags
    shims = build / "tidy-shims"
    shims.mkdir(exist_ok=True)
    for header in DROPPED_CUDA_HEADERS:
        (shims / header).touch()
    toolkit = pathlib.Path(nvcc).resolve().parents[1]
    return [
        *flags,
        *("-x", "cuda", "--cuda-host-only", "-nocudalib", f"--cuda-path={toolkit}"),
        *("-Wno-unknown-cuda-version", "-D_NV_RSQRT_SPECIFIER=noexcept"),
        *(f"-isystem{shims}", f"-isystem{toolkit}/include/cccl"),
    ]


@functools.cache
def text_of(path: pathlib.Path) -> str:
    return path.read_text()


def with_own_headers(
    path: pathlib.Path, folders: list[pathlib.Path], found: set[pathlib.Path]
) -> set[pathlib.Path]:
    found.add(path)
    for name in re.findall(r'#include "(.+)"', text_of(path)):
        header = next((folder / name for folder in folders if (folder / name).exists()), path)
        if header not in found:
            with_own_headers(header, folders, found)
    return found


@dataclasses.dataclass(frozen=True)
class Source:
    path: pathlib.Path
    flags: tuple[str, ...]

    @functools.cached_property
    def files(self) -> set[pathlib.Path]:
        folders = [pathlib.Path(flag[2:]) for flag in self.flags if flag.startswith("-I")]
        return with_own_headers(self.path, folders, set())

    @functools.cached_property
    def stamp(self) -> pathlib.Path:
        texts = map(text_of, [ROOT / ".clang-tidy", *sorted(self.files)])
        contents = "\0".join([tidy_version(), *self.flags, *texts]).replace(str(ROOT), "")
        return PASSED / hashlib.sha256(contents.encode()).hexdigest()

    def text_beside(self, others: set[pathlib.Path], suffix: str) -> str:
        """Its text, with a suffix on each private name that one of the other files has too."""
        text = text_of(self.path)
        private = names_in("".join(UNNAMED_NAMESPACE.findall(text)))
        taken = {name for path in others - self.files for name in names_in(text_of(path))}
        included = {name for path in self.files - {self.path} for name in names_in(text_of(path))}
        for name in private & taken:
            if name.islower() and (name in included or f"::{name}(" in text):
                continue  # an overload, or a call that the suffix would miss
            text = re.sub(rf'(?<![\w./"])(?<!->)(?<!::){name}\b', name + suffix, text)
        return text


@functools.cache
def names_in(text: str) -> set[str]:
    return {kind or other for kind, other in DEFINITION.findall(text)}


@functools.cache
def tidy_version() -> str:
    return subprocess.check_output([TIDY, "--version"], text=True)


def batches_of(sources: list[Source]) -> list[list[Source]]:
    """The longest come first, so that no core is left with one at the end."""
    alike = collections.defaultdict(list)
    for source in sources:
        top, layer, *_ = source.path.relative_to(ROOT).parts
        alike[source.flags, layer if top == "src" else top].append(source)
    return sorted(alike.values(), key=len, reverse=True)


def complaints_about(path: pathlib.Path, flags: tuple[str, ...]) -> str:
    command = [TIDY, "--quiet", f"--config-file={ROOT}/.clang-tidy", str(path), "--", *flags]
    command.append("-ferror-limit=0")
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode == 0:
        return ""
    return done.stdout or done.stderr or f"{path}: {TIDY} ended with status {done.returncode}"


def suspects_in(batch: list[Source]) -> list[Source]:
    files = {path for source in batch for path in source.files}
    texts = [source.text_beside(files, f"_{i}") for i, source in enumerate(batch)]
    with tempfile.NamedTemporaryFile("w", suffix=batch[0].path.suffix) as joined:
        print(*texts, sep="", end="", file=joined, flush=True)
        complaints = complaints_about(pathlib.Path(joined.name), batch[0].flags)
    if not complaints:
        return []
    last_lines = list(itertools.accumulate(text.count("\n") for text in texts))
    blamed = {
        batch[bisect.bisect_left(last_lines, int(line))].path
        if name == joined.name
        else pathlib.Path(name)
        for name, line in re.findall(r"^(.+):(\d+):\d+: error: ", complaints, re.MULTILINE)
    }
    return [source for source in batch if source.files & blamed] or batch


def check(batch: list[Source]) -> list[str]:
    """Returns clang-tidy's complaints about each file that has any."""
    if len(batch) == 1:
        if complaints := complaints_about(batch[0].path, batch[0].flags):
            return [complaints]
    elif batch and (suspects := suspects_in(batch)):
        parts = [*([source] for source in suspects), [s for s in batch if s not in suspects]]
        return [complaints for part in parts for complaints in check(part)]
    for source in batch:
        source.stamp.touch()
    return []


def main() -> int:
    build, *chosen = (pathlib.Path(word).resolve() for word in sys.argv[1:])
    sources = [
        Source(path, tuple(flags_for(entry["command"], build)))
        for entry in json.loads((build / "compile_commands.json").read_text())
        if not (path := pathlib.Path(entry["file"]).resolve()).is_relative_to(build)
        and (path in chosen or not chosen)
    ]
    PASSED.mkdir(parents=True, exist_ok=True)
    batches = batches_of([source for source in sources if not source.stamp.exists()])
    with concurrent.futures.ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        complaints = list(itertools.chain(*pool.map(check, batches)))
    print(
        *complaints,
        f"clang-tidy: {len(complaints)} of {len(sources)} files have findings",
        sep="\n",
    )
    return 1 if complaints else 0


if __name__ == "__main__":
    sys.exit(main())
