#!/usr/bin/env python3
"""Holds the includes under src/ to the layers of docs/architecture.md."""

import pathlib
import re
import sys

SOURCE = pathlib.Path(__file__).resolve().parents[1] / "src"
# A folder may include those before it, unless it is narrowed below. Nothing includes a back end.
ORDER = [
    *("core", "ops", "device", "ranks", "models", "training", "experts", "results"),
    *("importers", "analysis", "report", "host", "harness", "benchmarks", "cluster", "cli"),
]
NARROWED = {
    "backends": {"core", "ops", "device"},
    "results": {"core"},
    "importers": {"core", "results"},
    "analysis": {"core", "results"},
    "report": {"core", "results", "analysis"},
    "host": {"core"},
}
VENDOR_HEADER = re.compile(r"cuda|cublas|cudnn|cupti|nccl|nvml|hip/|rocblas|rccl|pjrt|cblas|mpi")


def problems_in(path: pathlib.Path) -> list[str]:
    layer = path.relative_to(SOURCE).parts[0]
    allowed = {layer, *(NARROWED[layer] if layer in NARROWED else ORDER[: ORDER.index(layer)])}
    problems = []
    for mark, header in re.findall(r'^#include ([<"])(.+)[>"]', path.read_text(), re.MULTILINE):
        ours = mark == '"' and "/" in header
        if (
            header.split("/")[0] not in allowed
            if ours
            else layer != "backends" and VENDOR_HEADER.match(header)
        ):
            problems.append(f"{path}: {layer} may not include {header}")
    return problems


def main() -> int:
    sources = [p for p in sorted(SOURCE.rglob("*")) if p.suffix in (".cpp", ".hpp", ".cu", ".cuh")]
    problems = [problem for path in sources for problem in problems_in(path)]
    print("\n".join(problems) or f"layers: {len(sources)} files keep to them")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
