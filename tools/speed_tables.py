"""The speed targets, and the tables that hold a folder of measurements against them."""

import itertools
import json
import pathlib
import re
import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

Record = dict[str, Any]
Row = list[str]
TEXT_COLUMNS = {"Case", "Card", "Against", "Values", "Steps, %"}


@dataclass(frozen=True)
class Table:
    name: str
    titles: Row
    rows: list[Row]
    verdicts: list[str]  # of each row's targets


@dataclass(frozen=True)
class KernelTarget:
    case: str  # up to any comma, as the peer script names it
    least_ratio: float | None
    peer: str | None = None  # the fastest by default
    share_of: str | None = None  # a case whose bandwidth ours must approach
    least_share: float = 0
    most_seconds: float | None = None
    beside_cudnn: float | None = None  # the same target, for where cuDNN is the fastest peer


KERNEL_TARGETS = [
    KernelTarget("memory", None),
    KernelTarget("h2d pinned", 0.98),
    KernelTarget("d2h pinned", 0.98),
    KernelTarget("h2d pageable", 6, share_of="h2d pinned", least_share=0.85),
    KernelTarget("d2h pageable", 3, share_of="d2h pinned", least_share=0.85),
    KernelTarget("rmsnorm 32768x4096", 0.99, share_of="memory", least_share=0.93),
    KernelTarget("gelu_mul 8192x16384", 0.99, share_of="memory", least_share=0.93),
    KernelTarget("rmsnorm 816x2048", 1.05),
    KernelTarget("gelu_mul 816x16384", 1.0),
    KernelTarget("ep.low_latency 128 tokens on 1", 2.5, most_seconds=15e-6),
    KernelTarget("ep.low_latency 4096 tokens on 1", 2.5, share_of="memory", least_share=0.75),
    KernelTarget("pjrt h2d pageable, standard", 1.0),
    KernelTarget("pjrt h2d pageable, chunked", 1.0),
]
# Each ratio must hold both rested and sustained.
THROUGHPUT_TARGETS = [
    KernelTarget("gemm bf16", 0.98),
    KernelTarget("gemm fp8", 0.98),
    *(
        KernelTarget(f"attention {shape} {passes}, vendor", 0.97, peer="sdpa-cudnn")
        for shape in ("llama", "siglip", "gemma-prefix")
        for passes in ("forward", "both")
    ),
    KernelTarget("attention pi0-expert forward, vendor", 0.97, peer="sdpa-cudnn"),
    KernelTarget("attention llama forward, native", 1.03, beside_cudnn=1.24),
    KernelTarget("attention llama both, native", 1.15),
    KernelTarget("attention siglip both, native", 1.3),
    KernelTarget("attention gemma-prefix both, native", 1.3),
    *(
        KernelTarget(f"attention {shape} forward, native", 1.2)
        for shape in ("siglip", "gemma-prefix", "pi0-expert")
    ),
    KernelTarget("attention llama forward, portable", 0.7, peer="sdpa-flash"),
    KernelTarget("attention llama both, portable", 1.0, peer="sdpa-flash"),
    KernelTarget("attention siglip both, portable", None, peer="sdpa-flash"),
    KernelTarget("attention gemma-prefix both, portable", None, peer="sdpa-flash"),
    KernelTarget("grouped_gemm 32 experts 128 tokens bf16", 1.05),
    KernelTarget("grouped_gemm 32 experts 128 tokens fp8", 1.05),
    KernelTarget("grouped_gemm 32 experts 4096 tokens bf16", 1.08),
    KernelTarget("grouped_gemm 32 experts 4096 tokens fp8", 1.25),
    KernelTarget("grouped_gemm 8 experts 128 tokens bf16", 1.25),
    KernelTarget("grouped_gemm 8 experts 128 tokens fp8", 1.25),
    KernelTarget("pjrt gemm bf16", None, share_of="gemm bf16", least_share=0.9),
]
KERNEL_NAMES = {
    "kernel.memory": "memory",
    "transfer.h2d": "h2d {memory}",
    "transfer.d2h": "d2h {memory}",
    "kernel.gemm": "gemm {dtype}",
    "kernel.rmsnorm": "rmsnorm {rows}x{cols}",
    "kernel.gelu_mul": "gelu_mul {rows}x{cols}",
    "kernel.attention": "attention {shape} {pass}, {impl}",
    "kernel.grouped_gemm": "grouped_gemm {experts} experts {tokens} tokens {dtype}",
    "ep.low_latency": "ep.low_latency {tokens} tokens on {ranks}",
}
NAMES_BY_RUN = {
    "large": KERNEL_NAMES,
    "other": KERNEL_NAMES,
    "gemm-attention": KERNEL_NAMES,
    "small-attention": KERNEL_NAMES,
    "transfers": KERNEL_NAMES,
    "moe": KERNEL_NAMES,
    "portable": {"kernel.attention": "attention {shape} {pass}, portable"},
    "pjrt": {"transfer.h2d": "pjrt h2d {memory}, {mode}", "kernel.gemm": "pjrt gemm {dtype}"},
}
LAUNCH_RANGE = 0.02
# A ratio this near to 1 is within what launches and cards differ by.
PARITY = 0.02
# In milliseconds: the target, and the goal beyond it.
PI0_TIMES = {
    ("3/48/50, bf16", "H100"): (14.5, 11.0),
    ("3/48/50, bf16", "H200"): (9.3, 8.5),
    ("3/48/50, fp8", "H200"): (7.5,),
    ("3/48/64, bf16", "H200"): (9.8,),
    ("3/129/50, bf16", "H200"): (10.2,),
    ("3/200/50, bf16", "H200"): (10.8,),
    ("Pi0.5 3/200/50, bf16", "H200"): (11.0,),
    ("3/48/50, bf16, batch 2", "H200"): (16.5,),
    ("3/48/50, bf16, batch 8", "H200"): (57.0,),
    ("3/48/50, bf16, portable", "H200"): (18.0,),
}
PI0_DEFAULT = {"variant": "pi0", "dtype": "bf16", "rest": 0}
PI0_DEFAULT |= {"cameras": 3, "prompt": 48, "horizon": 50, "batch": 1}
# Each line of the sweep: its name, the parameter that grows, and any other that is not the default.
PI0_SWEEPS: list[tuple[str, str, Record]] = [
    *((axis, axis, {}) for axis in ("cameras", "prompt", "horizon", "batch")),
    ("horizon, batch 2", "horizon", {"batch": 2}),
]
LARGEST_STEP = 0.05
# In bf16, by batch: the least share of the measured bandwidth.
DECODE_SHARES = {1: 0.92, 64: 0.88}


def read_lines(path: pathlib.Path) -> list[Record]:
    return [json.loads(line) for line in path.read_text().splitlines() if line.startswith("{")]


def value(record: Record, metric: str = "time") -> float:
    return float(record["metrics"][metric]["value"])


def card_of(record: Record) -> str:
    name: str = record["device"]["name"]
    model = re.search(r"[A-Z]+\d{3}\w*", name)
    return model[0] if model else name


def verdict(goals: dict[str, bool]) -> str:
    met = ", ".join(goal for goal in goals if goals[goal])
    missed = ", ".join(goal for goal in goals if not goals[goal])
    return "; ".join(filter(None, [met and f"{met}: met", missed and f"{missed}: MISSED"]))


def speed_up(ratio: float) -> str:
    return "parity" if abs(ratio - 1) <= PARITY else f"{ratio:.2f}x"


class Measurements:
    def __init__(self, folder: pathlib.Path) -> None:
        self.folder = folder
        lines = [row for path in folder.glob("peers-*.jsonl") for row in read_lines(path)]
        self.peers = [row for row in lines if "seconds" in row]
        self.launches: dict[str, list[Record]] = defaultdict(list)
        for run, names in NAMES_BY_RUN.items():
            for record in self.records(run):
                if name := names.get(record["benchmark"]):
                    self.launches[name.format(**record["params"])].append(record)

    def records(self, run: str) -> list[Record]:
        path = self.folder / run / "results.jsonl"
        return [r for r in read_lines(path) if r["status"] == "passed"] if path.exists() else []

    def time(self, case: str) -> float:
        return statistics.median(map(value, self.launches[case]))

    def rate(self, case: str) -> tuple[float, str]:
        metrics = self.launches[case][0]["metrics"]
        name = next(n for n in ("bandwidth", "memory_bandwidth", "throughput") if n in metrics)
        return statistics.median(value(r, name) for r in self.launches[case]), metrics[name]["unit"]

    def peer(self, case: str, name: str | None = None) -> tuple[float, str] | None:
        repeats: dict[str, list[float]] = defaultdict(list)
        for row in self.peers:
            if row["case"] == case.split(",")[0] and name in (None, row["peer"]):
                repeats[row["peer"]].append(row["seconds"])
        return min(((statistics.median(s), peer) for peer, s in repeats.items()), default=None)

    def ceiling(self, case: str) -> float:
        """For memory, the higher of our rate and the peer's."""
        peer = self.peer(case) if case == "memory" else None
        return self.rate(case)[0] * (max(1, self.time(case) / peer[0]) if peer else 1)

    def spread(self, case: str) -> float:
        times = list(map(value, self.launches[case]))
        return (max(times) - min(times)) / self.time(case)

    def launch_range(self, case: str) -> str:
        return f"{self.spread(case):.1%}" * (len(self.launches[case]) > 1)

    def goals(self, target: KernelTarget, ratios: list[float]) -> str:
        goals = {}
        launches = self.launches[target.case]
        if len(launches) > 1 and launches[0]["benchmark"].startswith("kernel."):
            goals[f"launches within {LAUNCH_RANGE:.0%}"] = self.spread(target.case) <= LAUNCH_RANGE
        if target.least_ratio:
            goals[f"{target.least_ratio}x"] = min(ratios, default=0) >= target.least_ratio
        if target.most_seconds:
            goals[f"{target.most_seconds * 1e6:g} µs"] = (
                self.time(target.case) <= target.most_seconds
            )
        if target.share_of and self.launches[target.share_of]:
            share = self.rate(target.case)[0] / self.ceiling(target.share_of)
            goal = f"{target.least_share:.0%} of {target.share_of} (is {share:.0%})"
            goals[goal] = share >= target.least_share
        return verdict(goals)

    def kernel_rows(self) -> Iterator[Row]:
        for target in KERNEL_TARGETS:
            if not (launches := self.launches[target.case]):
                continue
            ours, peer = self.time(target.case), self.peer(target.case, target.peer)
            yield [
                target.case,
                card_of(launches[0]),
                "{:.1f} {}".format(*self.rate(target.case)),
                f"{ours * 1e6:.2f}",
                f"{peer[0] * 1e6:.2f} ({peer[1]})" if peer else "",
                speed_up(peer[0] / ours) if peer else "",
                self.launch_range(target.case),
                self.goals(target, [peer[0] / ours] if peer else []),
            ]

    def throughput_rows(self) -> Iterator[Row]:
        for target in THROUGHPUT_TARGETS:
            if not (launches := self.launches[target.case]):
                continue
            cells, ratios, peers = [], [], []
            for metric, suffix in (("throughput", ""), ("sustained_throughput", " sustained")):
                ours = statistics.median(value(record, metric) for record in launches)
                cells += [f"{ours:.1f}", "", ""]
                if peer := self.peer(target.case.split(",")[0] + suffix, target.peer):
                    theirs = launches[0]["work"]["flops"] / peer[0] / 1e12
                    ratios.append(ours / theirs)
                    peers.append(peer[1])
                    cells[-2:] = [f"{theirs:.1f}", speed_up(ratios[-1])]
            if target.beside_cudnn and set(peers) == {"sdpa-cudnn"}:
                target = replace(target, least_ratio=target.beside_cudnn)
            yield [
                target.case,
                card_of(launches[0]),
                ", ".join(dict.fromkeys(peers)),
                *cells,
                self.launch_range(target.case),
                self.goals(target, ratios),
            ]

    def quick_rows(self) -> Iterator[Row]:
        for record in self.records("quick")[:1]:
            cost = json.loads((self.folder / "quick/cost.json").read_text())
            seconds, gib = cost["seconds"], cost["host_bytes"] / 2**30
            goals = {"60 s": seconds < 60, "4 GiB": gib < 4}
            yield ["`quick`", card_of(record), f"{seconds:.0f}", f"{gib:.1f}", verdict(goals)]

    def pi0_rows(self) -> Iterator[Row]:
        times = {}
        for run in ("pi0", "portable"):
            for record in (r for r in self.records(run) if r["benchmark"] == "pi0.infer"):
                case = "{cameras}/{prompt}/{horizon}, {dtype}".format(**record["params"])
                if record["params"]["variant"] == "pi05":
                    case = f"Pi0.5 {case}"
                if (batch := record["params"]["batch"]) > 1:
                    case += f", batch {batch}"
                if rest := record["params"].get("rest"):
                    case += f", `rest={rest}`"
                case += ", portable" * (run == "portable")
                times[case] = value(record)
                error = record["check"]["errors"].get("known_answer")
                parts = ("time", "vision_time", "prefix_time", "expert_time", "p99_time")
                yield [
                    case,
                    card_of(record),
                    *(
                        f"{value(record, part) * 1e3:.2f}" if part in record["metrics"] else ""
                        for part in parts
                    ),
                    "" if error is None else f"{error:.3f}",
                    verdict(pi0_goals(case, record, times)),
                ]

    def sweep_rows(self) -> Iterator[Row]:
        if not (sweep := self.records("pi0-sweep")):
            return
        for case, axis, others in PI0_SWEEPS:
            fixed = {name: it for name, it in (PI0_DEFAULT | others).items() if name != axis}
            seconds_per_flop = {
                record["params"][axis]: value(record) / record["work"]["flops"]
                for record in sweep
                if all(record["params"].get(name, 0) == it for name, it in fixed.items())
            }
            sizes = sorted(seconds_per_flop)
            steps = {
                f"{low} to {high}": seconds_per_flop[high] / seconds_per_flop[low] - 1
                for low, high in itertools.pairwise(sizes)
            }
            yield [
                case,
                card_of(sweep[0]),
                ", ".join(map(str, sizes)),
                ", ".join(f"{step * 100:+.1f}" for step in steps.values()),
                verdict({pair: step <= LARGEST_STEP for pair, step in steps.items()}),
            ]

    def llm_rows(self) -> Iterator[Row]:
        records = self.records("llm")
        limits = {record["benchmark"]: record for record in records}
        steps = {}
        for record in (r for r in records if r["benchmark"] == "llm.infer"):
            case = "{model}, {batch} x ({prompt} + {generate}), {dtype}".format(**record["params"])
            batch, dtype = record["params"]["batch"], record["params"]["dtype"]
            first = [case, card_of(record), f"{value(record, 'time_to_first_token') * 1e3:.1f}"]
            if "time_per_token" not in record["metrics"]:
                limit = value(limits["kernel.gemm"], "sustained_throughput")
                share = value(record, "prefill_throughput") / limit
                yield [*first, "", f"{share:.0%}", "", "", verdict({"90%": share >= 0.9})]
                continue
            step = steps[batch, dtype] = value(record, "time_per_token")
            share = value(record, "decode_bandwidth") / value(limits["kernel.memory"], "bandwidth")
            peer = self.peer(f"decode {batch} {dtype}")
            if dtype == "fp8":
                gain = steps[batch, "bf16"] / step
                goals = {f"1.7x bf16 (is {gain:.2f}x)": gain >= 1.7}
            else:
                goals = {
                    f"{DECODE_SHARES[batch]:.0%}": share >= DECODE_SHARES[batch],
                    "1.07x": peer is not None and peer[0] / step >= 1.07,
                }
            beside = [f"{peer[0] * 1e3:.2f}", speed_up(peer[0] / step)] if peer else ["", ""]
            yield [*first, f"{step * 1e3:.2f}", f"{share:.0%}", *beside, verdict(goals)]

    def moe_rows(self) -> Iterator[Row]:
        for record in (r for r in self.records("moe") if r["benchmark"] == "moe.layer"):
            parts = ("time", "router_time", "gate_up_time", "down_time", "communication_time")
            yield [
                "`{mode}`, {tokens} tokens, {dtype}".format(**record["params"]),
                card_of(record),
                *(f"{value(record, part) * 1e6:.0f}" for part in parts),
                "",
            ]

    def ep_rows(self) -> Iterator[Row]:
        for record in self.records("ep") if self.launches["memory"] else []:
            cells, shares = [], []
            for step in ("dispatch", "combine"):
                seconds = value(record, f"{step}_time")
                rate = record["work"][f"{step}_memory_bytes"] / seconds / 1e9
                shares.append(rate / self.ceiling("memory"))
                cells.append(f"{seconds * 1e6:.1f} ({shares[-1]:.0%})")
            megabytes = value(record, "memory") * 2**30 / 1e6
            is_normal = record["benchmark"] == "ep.normal"
            sms = record["params"]["sms"]
            goals = {"256 MB": megabytes < 256, "100 µs": value(record) <= 100e-6}
            if is_normal:
                goals = {"65% each": min(shares) >= 0.65} if sms == "all" else {}
            yield [
                f"`{record['benchmark']}`, {record['params']['tokens']} tokens"
                + f", `sms={sms}`" * (sms != "all"),
                card_of(record),
                *cells,
                f"{value(record) * 1e6:.1f}",
                f"{megabytes:.0f}",
                verdict(goals),
            ]

    def training_rows(self) -> Iterator[Row]:
        for record in self.records("training") + self.records("recipes"):
            case, peer_case, least_ratio = training_target(record)
            for name, default in (("scaling", "current"), ("quantise", "blocks")):
                if (choice := record["params"].get(name, default)) != default:
                    case += f", `{name}={choice}`"
            peer = next((row for row in self.peers if row["case"] == peer_case), None)
            rate, unit = value(record, "throughput"), record["metrics"]["throughput"]["unit"]
            number = "{:,.0f}" if unit == "tokens/s" else "{:.1f}"
            if peer:
                ratio = rate / peer[unit]
                goals = {f"{least_ratio}x (is {ratio:.2f}x)": ratio >= least_ratio}
                if case.endswith("8192, bf16"):
                    goals["no more memory"] = value(record, "memory") <= peer["GiB"]
                for row in self.peers:
                    if case.startswith("decoder") and row["case"] + ", fp8" == peer_case:
                        goals["1.5x the bf16 peer"] = rate >= 1.5 * row[unit]
                if case.startswith("Pi0") and card_of(record) == "H200":
                    least = 58 if record["params"]["dtype"] == "fp8" else 50
                    goals[f"{least} {unit}"] = rate >= least
            elif not peer_case:
                goals = {"17,500": rate >= 17500} if card_of(record) == "H200" else {"runs": True}
            else:
                goals = {}
            yield [
                case,
                card_of(record),
                f"{value(record) * 1e3:.1f}",
                f"{number.format(rate)} {unit}",
                f"{value(record, 'memory'):.2f}",
                f"{record['work']['estimated_memory']:.2f}",
                f"{number.format(peer[unit])}, in {peer['GiB']:.1f} GiB" if peer else "",
                speed_up(rate / peer[unit]) if peer else "",
                verdict(goals),
            ]


def pi0_goals(case: str, record: Record, times: dict[str, float]) -> dict[str, bool]:
    goals = {
        f"{ms} ms": times[case] * 1e3 <= ms for ms in PI0_TIMES.get((case, card_of(record)), ())
    }
    if case == "3/48/50, fp8":
        gain = times["3/48/50, bf16"] / times[case]
        return {**goals, f"1.1x bf16 (is {gain:.2f}x)": gain >= 1.1}
    if case != "3/48/50, bf16":
        return goals
    memory, start = value(record, "memory"), value(record, "cold_start")
    return {
        **goals,
        "p99 within 3%": value(record, "p99_time") <= 1.03 * times[case],
        f"9 GiB (is {memory:.1f})": memory < 9,
        f"first result in 10 s (is {start:.1f})": start < 10,
    }


def training_target(record: Record) -> tuple[str, str, float]:
    """The case's name, its peer's if it has one, and the least ratio to that."""
    params = record["params"]
    fp8 = params["dtype"] == "fp8"
    ours, peers = ("fp8, bf16 state", ", fp8") if fp8 else ("all bf16", "")
    if record["benchmark"] == "train.decoder":
        return f"decoder, 16 x 512, {ours}", f"decoder, 16 x 512{peers}", 1.0 if fp8 else 1.08
    if record["benchmark"] == "train.pi0":
        return f"Pi0 3/48/50, batch 8, {ours}", f"pi0 3/48/50, batch 8{peers}", 1.0
    if params["layers"] != 8:
        recompute = record["implementation"]["recompute"]
        return f"8B, 2 x 8192, fp8, bf16 state, `recompute={recompute}`", "", 0
    case = f"8B width, 8 layers, 1 x 8192, {params['dtype']}"
    return case, f"llama 8b, 8 layers, 1 x 8192{peers}", 1.0 if fp8 else 1.17


def tables_of(folder: pathlib.Path) -> list[Table]:
    measured = Measurements(folder)
    columns = {
        "kernels": ["Rate", "Ours, µs", "Peer, µs", "Speed-up", "Launch range"],
        "throughput": [
            "Against",
            "Rested",
            "Peer",
            "Speed-up",
            "Sustained",
            "Peer",
            "Speed-up",
            "Launch range",
        ],
        "quick": ["Time, s", "Host memory, GiB"],
        "pi0": ["Time, ms", "Vision", "Prefix", "Expert", "p99", "Golden-output error"],
        "sweep": ["Values", "Steps, %"],
        "llm": ["First token", "Each further token", "Share of the limit", "Peer", "Speed-up"],
        "moe": ["Layer", "Router", "Gate and up", "Down", "Dispatch and combine"],
        "ep": ["Dispatch, µs", "Combine, µs", "Round trip, µs", "A rank's buffers, MB"],
        "training": ["Step, ms", "Throughput", "Memory, GiB", "Its estimate", "Peer", "Speed-up"],
    }
    rows = {
        "kernels": measured.kernel_rows(),
        "throughput": measured.throughput_rows(),
        "quick": measured.quick_rows(),
        "pi0": measured.pi0_rows(),
        "sweep": measured.sweep_rows(),
        "llm": measured.llm_rows(),
        "moe": measured.moe_rows(),
        "ep": measured.ep_rows(),
        "training": measured.training_rows(),
    }
    # Each row ends with its verdict.
    return [
        Table(name, ["Case", "Card", *titles], [r[:-1] for r in found], [r[-1] for r in found])
        for name, titles in columns.items()
        if (found := list(rows[name]))
    ]
