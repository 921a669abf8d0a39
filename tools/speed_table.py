#!/usr/bin/env python3
"""Prints the table of docs/performance.md, from runs of targets-*.yaml and the peers' figures."""

import argparse
import json
import pathlib
import statistics
from collections import defaultdict
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Target:
    case: str  # up to any comma, as the peer script names it
    least_ratio: float | None
    peer: str | None = None  # the fastest by default
    share_of: str | None = None  # a case whose bandwidth ours must approach
    least_share: float = 0


TARGETS = [
    Target("memory", None),
    Target("h2d pinned", 0.98),
    Target("d2h pinned", 0.98),
    Target("h2d pageable", 6, share_of="h2d pinned", least_share=0.85),
    Target("d2h pageable", 3, share_of="d2h pinned", least_share=0.85),
    Target("gemm bf16", 0.98),
    Target("gemm fp8", 0.98),
    Target("rmsnorm 32768x4096", 0.99, share_of="memory", least_share=0.93),
    Target("gelu_mul 8192x16384", 0.99, share_of="memory", least_share=0.93),
    Target("rmsnorm 816x2048", 1.05),
    Target("gelu_mul 816x16384", 1.0),
    *(
        Target(f"attention {shape} {passes}, vendor", 0.97, peer="sdpa-cudnn")
        for shape in ("llama", "siglip", "gemma-prefix")
        for passes in ("forward", "both")
    ),
    Target("attention pi0-expert forward, vendor", 0.97, peer="sdpa-cudnn"),
    Target("attention llama forward, native", 1.0, peer="sdpa-cudnn"),
    *(
        Target(f"attention {shape} forward, native", 1.2)
        for shape in ("siglip", "gemma-prefix", "pi0-expert")
    ),
    Target("ep.low_latency 128 tokens on 1", 2.5),
    Target("ep.low_latency 4096 tokens on 1", 2.5, share_of="memory", least_share=0.75),
]
CASE_NAMES = {
    "kernel.memory": "memory",
    "transfer.h2d": "h2d {memory}",
    "transfer.d2h": "d2h {memory}",
    "kernel.gemm": "gemm {dtype}",
    "kernel.rmsnorm": "rmsnorm {rows}x{cols}",
    "kernel.gelu_mul": "gelu_mul {rows}x{cols}",
    "kernel.attention": "attention {shape} {pass}, {impl}",
    "ep.low_latency": "ep.low_latency {tokens} tokens on {ranks}",
}


def read_lines(path: pathlib.Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text().splitlines() if line.startswith("{")]


class Comparison:
    def __init__(self, runs: list[pathlib.Path], peers: pathlib.Path) -> None:
        self.launches: dict[str, list[dict[str, Any]]] = defaultdict(list)
        for record in (record for run in runs for record in read_lines(run / "results.jsonl")):
            if record["status"] == "passed":
                name = CASE_NAMES[record["benchmark"]].format(**record["params"])
                self.launches[name].append(record["metrics"])
        self.peers = [row for row in read_lines(peers) if "seconds" in row]

    def times(self, case: str) -> list[float]:
        return [metrics["time"]["value"] for metrics in self.launches[case]]

    def rate(self, case: str) -> tuple[float, str]:
        names = ("bandwidth", "memory_bandwidth", "throughput")
        rates = [next(m[name] for name in names if name in m) for m in self.launches[case]]
        return statistics.median(rate["value"] for rate in rates), rates[0]["unit"]

    def peer(self, case: str, name: str | None = None) -> tuple[float, str] | None:
        repeats: dict[str, list[float]] = defaultdict(list)
        for row in self.peers:
            if row["case"] == case.split(",")[0] and name in (None, row["peer"]):
                repeats[row["peer"]].append(row["seconds"])
        return min(((statistics.median(s), peer) for peer, s in repeats.items()), default=None)

    def share(self, case: str, reference: str) -> float:
        ceiling = self.rate(reference)[0]
        if reference == "memory" and (peer := self.peer(reference)):  # the higher of the two
            ceiling *= max(1, statistics.median(self.times(reference)) / peer[0])
        return self.rate(case)[0] / ceiling

    def row(self, target: Target) -> list[str]:
        times, peer = self.times(target.case), self.peer(target.case, target.peer)
        if not times or not peer:
            return [target.case, *[""] * 5, "not measured"]
        ours = statistics.median(times)
        ratio = peer[0] / ours
        goals = [] if target.least_ratio is None else [f"{target.least_ratio}x"]
        met = ratio >= (target.least_ratio or 0)
        if target.share_of:
            share = self.share(target.case, target.share_of)
            goals.append(f"{target.least_share:.0%} of {target.share_of} (is {share:.0%})")
            met = met and share >= target.least_share
        return [
            target.case,
            "{:.1f} {}".format(*self.rate(target.case)),
            f"{ours * 1e6:.2f}",
            f"{peer[0] * 1e6:.2f} ({peer[1]})",
            f"{ratio:.2f}x",
            f"{(max(times) - min(times)) / ours:.1%}" if len(times) > 1 else "",
            f"{', '.join(goals)}: {'met' if met else '**missed**'}" if goals else "",
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", type=pathlib.Path, help="the peer script's output")
    parser.add_argument("runs", type=pathlib.Path, nargs="+", help="the run folders")
    arguments = parser.parse_args()
    comparison = Comparison(arguments.runs, arguments.peers)
    print("| Case | Rate | Ours, µs | Peer, µs | Speed-up | Launch range | Target |")
    print("|---|--:|--:|--:|--:|--:|---|")
    for target in TARGETS:
        print("|", " | ".join(comparison.row(target)), "|")


if __name__ == "__main__":
    main()
