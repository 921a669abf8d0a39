"""The seeded values that accelbench's weights and inputs are made of: src/core/synthetic.hpp."""

import math
from collections.abc import Sequence

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SEED = 0
Shape = Sequence[int]


def signed(value: int) -> int:
    return (value + (1 << 63)) % (1 << 64) - (1 << 63)


def bits(name: str, shape: Shape) -> torch.Tensor:
    """The top 24 bits of SplitMix64, seeded with FNV-1a of "<seed>/<name>"."""
    key = 0xCBF29CE484222325
    for byte in f"{SEED}/{name}".encode():
        key = (key ^ byte) * 0x100000001B3 % (1 << 64)
    out = torch.empty(math.prod(shape), dtype=torch.int32, device=DEVICE)
    chunk = 1 << (26 if DEVICE == "cuda" else 17)
    for start in range(0, len(out), chunk):
        z = torch.arange(start + 1, min(start + chunk, len(out)) + 1, device=DEVICE)
        z = z * signed(0x9E3779B97F4A7C15) + signed(key)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            # The mask makes the shift of a signed number a logical one.
            z = (z ^ ((z >> shift) & ((1 << (64 - shift)) - 1))) * signed(factor)
        out[start : start + chunk] = (z >> 40) & 0xFFFFFF
    return out.view(*shape)


def values(name: str, shape: Shape, scale: float = 1, centre: float = 0) -> torch.Tensor:
    """Uniform in centre ± scale, and rounded to bfloat16 so that every precision holds them."""
    uniform = (bits(name, shape) - 2**23).float() / 2**23
    return (centre + uniform * scale).bfloat16().float()


def ids(name: str, shape: Shape, vocabulary: int) -> torch.Tensor:
    return bits(name, shape).long() % vocabulary


def weight(name: str, shape: Shape) -> torch.Tensor:
    # At the usual scales Pi0.5's gates are all but shut.
    if "norm.dense." in name:
        return values(name, shape, 0.5 if name.endswith(".bias") else 0.25)
    if name.endswith(".bias"):
        return values(name, shape, 2**-4)
    if len(shape) == 1:
        # Gemma's norms multiply by one plus their weight.
        gemma = name.startswith("paligemma") and "vision_tower" not in name
        return values(name, shape, 2**-3, 0 if gemma else 1)
    scale = 2.0 ** -((math.prod(shape[1:]).bit_length() - 1) // 2)
    # Larger scores, so that attention matters.
    return values(name, shape, 2 * scale if ".q_proj." in name or ".k_proj." in name else scale)
