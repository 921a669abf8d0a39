#!/usr/bin/env python3
"""What a PyTorch user gets on this GPU, on the shapes that accelbench benchmarks.

Prints one JSON line per case. Inputs are random. Kernels are replayed from a CUDA graph over
input sets that together exceed twice the L2 cache; each figure is a median.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

Tensors = tuple[torch.Tensor, ...]
Kernel = Callable[..., Any]

ROTATE_BYTES = 128 << 20
# batch, query length, key length, heads, key heads, head size, causal
ATTENTION = {
    "llama": (1, 8192, 8192, 32, 8, 128, True),
    "siglip": (3, 256, 256, 16, 16, 72, False),
    "gemma-prefix": (1, 816, 816, 8, 1, 256, False),
    "pi0-expert": (1, 51, 867, 8, 1, 256, False),
}


def report(case: str, peer: str, measure: Callable[..., float], *arguments: Any) -> None:
    row: dict[str, object] = {"case": case, "peer": peer}

    try:
        row["seconds"] = measure(*arguments)
    except RuntimeError as error:  # a peer that lacks a shape must not hide the other rows
        row["error"] = str(error)[:120]
    print(json.dumps(row), flush=True)


def random_tensors(*shapes: tuple[int, ...], dtype: torch.dtype = torch.bfloat16) -> Tensors:
    return tuple(
        torch.randn(shape, device="cuda", dtype=torch.bfloat16).to(dtype) for shape in shapes
    )


def wall_time(kernel: Kernel, *arguments: torch.Tensor) -> float:
    samples = []
    for _ in range(9):
        torch.cuda.synchronize()
        start = time.perf_counter()
        kernel(*arguments)
        torch.cuda.synchronize()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples[2:])


def graph_time(kernel: Kernel, make_inputs: Callable[[], Tensors]) -> float:
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        sets = [make_inputs()]
        sets += [make_inputs() for _ in range(ROTATE_BYTES // sum(t.nbytes for t in sets[0]))]
        calls = sets * max(1, 8 // len(sets))
        for _ in range(3):
            kernel(*sets[0])
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            for inputs in calls:
                kernel(*inputs)
    samples: list[float] = []
    for _ in range(12):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        samples.append(start.elapsed_time(end) / 1e3 / len(calls))
    return statistics.median(samples[2:])


def ceilings() -> None:
    def negate(source: torch.Tensor, out: torch.Tensor) -> torch.Tensor:
        return torch.neg(source, out=out)

    def fp8_linear(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
        return torch._scaled_mm(x, w.t(), one, one, out_dtype=torch.bfloat16)

    one = torch.ones((), device="cuda")
    square = partial(random_tensors, (8192, 8192), (8192, 8192))
    report("memory", "torch", graph_time, negate, partial(random_tensors, (1 << 30,), (1 << 30,)))
    report("gemm bf16", "cublas", graph_time, functional.linear, square)
    report("gemm fp8", "cublas", graph_time, fp8_linear, partial(square, dtype=torch.float8_e4m3fn))


def transfer() -> None:
    device = torch.randint(0, 255, (1 << 30,), device="cuda", dtype=torch.uint8)
    pageable = device.cpu()
    for kind, host in (("pageable", pageable), ("pinned", pageable.pin_memory())):
        report(f"h2d {kind}", "torch", wall_time, device.copy_, host)
        report(f"d2h {kind}", "torch", wall_time, host.copy_, device)


def rmsnorm(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return functional.rms_norm(x, x.shape[-1:], weight, 1e-6)


def gelu_mul(gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    return functional.gelu(gate, approximate="tanh") * up


def kernels() -> None:
    cases = [(rmsnorm, shape, shape[1:]) for shape in ((32768, 4096), (816, 2048))]
    for kernel, first, second in [
        *cases,
        *((gelu_mul, s, s) for s in ((8192, 16384), (816, 16384))),
    ]:
        case = f"{kernel.__name__} {first[0]}x{first[1]}"
        inputs = partial(random_tensors, first, second)
        report(case, "eager", graph_time, kernel, inputs)
        report(case, "torch.compile", graph_time, torch.compile(kernel, dynamic=False), inputs)


def attention_at(name: str, peer: str) -> None:
    batch, queries, keys, heads, kv_heads, size, causal = ATTENTION[name]
    like_q, like_k = (batch, queries, heads, size), (batch, keys, kv_heads, size)

    def inputs(grad: bool) -> Tensors:
        tensors = random_tensors(like_q, like_k, like_k, like_q)
        return tuple(t.transpose(1, 2).requires_grad_(grad) for t in tensors)

    def forward(*tensors: torch.Tensor) -> torch.Tensor:
        return functional.scaled_dot_product_attention(
            *tensors[:3], is_causal=causal, enable_gqa=heads != kv_heads
        )

    def both(*tensors: torch.Tensor) -> None:
        torch.autograd.grad(forward(*tensors), tensors[:3], tensors[3])

    report(f"attention {name} forward", peer, graph_time, forward, partial(inputs, False))
    if name != "pi0-expert":
        report(f"attention {name} both", peer, graph_time, both, partial(inputs, True))


def attention() -> None:
    backends = {"sdpa-flash": SDPBackend.FLASH_ATTENTION, "sdpa-cudnn": SDPBackend.CUDNN_ATTENTION}
    for name in ATTENTION:
        for peer, backend in backends.items():
            with sdpa_kernel(backend):
                attention_at(name, peer)


def dispatch(x: torch.Tensor, experts: torch.Tensor) -> Tensors:
    blocks = x.view(len(x), -1, 128).float()
    scale = blocks.abs().amax(-1, keepdim=True).clamp(min=1e-4) / 448
    payload = (blocks / scale).to(torch.float8_e4m3fn).view(torch.uint8)
    source = experts.flatten().argsort(stable=True) // experts.shape[1]
    return payload[source], scale[source]


def combine(answers: torch.Tensor, places: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    return (answers[places].float() * weights[..., None]).sum(1).to(torch.bfloat16)


def ep() -> None:
    """One rank's low-latency dispatch and combine: what is paid before any link."""
    hidden, topk, experts = 7168, 8, 256

    def to_dispatch(tokens: int) -> Tensors:
        chosen = torch.rand(tokens, experts, device="cuda").topk(topk).indices
        return *random_tensors((tokens, hidden)), chosen

    def to_combine(tokens: int) -> Tensors:
        places = torch.randperm(tokens * topk, device="cuda").view(tokens, topk)
        weights = torch.rand(tokens, topk, device="cuda")
        return *random_tensors((tokens * topk, hidden)), places, weights

    def both(tokens: int) -> float:
        return sum(
            graph_time(torch.compile(kernel, dynamic=False), partial(inputs, tokens))
            for kernel, inputs in ((dispatch, to_dispatch), (combine, to_combine))
        )

    for tokens in (128, 4096):
        report(f"ep.low_latency {tokens} tokens on 1", "torch.compile", both, tokens)


def main() -> None:
    groups = {group.__name__: group for group in (ceilings, transfer, kernels, attention, ep)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", choices=[*groups, []], help="all by default")
    parser.add_argument("--repeat", type=int, default=1, help="how many times to time each case")
    arguments = parser.parse_args()
    print(json.dumps({"gpu": torch.cuda.get_device_name(), "torch": torch.__version__}))
    for name in list(arguments.groups or groups) * arguments.repeat:
        groups[name]()
        torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
