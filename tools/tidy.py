#!/usr/bin/env python3
"""Usage: tidy.py BUILD [FILE...]

Runs clang-tidy on the translation units of a build, or on those that hold the given files. It
skips a unit that passed with the same contents.
"""

import concurrent.futures
import dataclasses
import functools
import hashlib
import json
import os
import pathlib
import re
import shlex
import subprocess
import sys

ROOT = pathlib.Path(__file__).resolve().parents[1]
TIDY = "clang-tidy-19"
PASSED = (
    pathlib.Path(os.environ.get("XDG_CACHE_HOME", pathlib.Path.home() / ".cache"))
    / "accelbench-tidy"
)
# Clang's CUDA wrapper still includes these, which CUDA 13 no longer has.
DROPPED_CUDA_HEADERS = ["texture_fetch_functions.h"]


def flags_for(command: str, build: pathlib.Path) -> list[str]:
    """Keeps what decides the code's meaning, from a g++ or nvcc command."""
    words = shlex.split(command.replace("-isystem ", "-isystem=").replace("-isystem=", "-isystem"))
    flags = [
        "-std=c++20",
        *(w for w in words if w.startswith(("-I", "-isystem", "-D", "-fopenmp"))),
    ]
    nvcc = next((word for word in words if word.endswith("nvcc")), None)
    # For RapidJSON; cmake/Dependencies.cmake says why.
    if "src-formats.cpp" in command:
        flags.append("-fdelayed-template-parsing")
    if nvcc is None:
        return [*flags, "-xc++"] if command.endswith(".cu") else flags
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


@functools.cache
def tidy_version() -> str:
    return subprocess.check_output([TIDY, "--version"], text=True)


def complaints_about(source: Source) -> str:
    command = [TIDY, "--quiet", f"--config-file={ROOT}/.clang-tidy", str(source.path), "--"]
    done = subprocess.run([*command, *source.flags], capture_output=True, text=True, check=False)
    if done.returncode == 0:
        source.stamp.touch()
        return ""
    return done.stdout or done.stderr or f"{source.path}: {TIDY} ended with {done.returncode}"


def main() -> int:
    build, *chosen = (pathlib.Path(word).resolve() for word in sys.argv[1:])
    units = [
        Source(pathlib.Path(entry["file"]).resolve(), tuple(flags_for(entry["command"], build)))
        for entry in json.loads((build / "compile_commands.json").read_text())
    ]
    units = [unit for unit in units if not chosen or unit.files.intersection(chosen)]
    PASSED.mkdir(parents=True, exist_ok=True)
    # The largest come first, so that no core is left with one at the end.
    changed = sorted((u for u in units if not u.stamp.exists()), key=lambda u: -len(u.files))
    with concurrent.futures.ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        complaints = [text for text in pool.map(complaints_about, changed) if text]
    summary = f"clang-tidy: {len(complaints)} of {len(units)} units have findings"
    print(*complaints, summary, sep="\n")
    return 1 if complaints else 0


if __name__ == "__main__":
    sys.exit(main())
