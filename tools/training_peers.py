#!/usr/bin/env python3
"""What a PyTorch user gets on this GPU, on the training steps that accelbench benchmarks.

Prints one JSON line per case, with the median step. Llama and the decoder are compiled block by
block and use cuDNN's attention; Pi0 is transformers' own, which runs eagerly.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable

import torch
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

BF16 = torch.bfloat16
WIDTH = 4096
Activation = Callable[[torch.Tensor], torch.Tensor]


def report(case: str, step: Callable[[], None], work: int, unit: str) -> None:
    torch.cuda.reset_peak_memory_stats()
    samples = []
    for _ in range(16):
        torch.cuda.synchronize()
        start = time.perf_counter()
        step()
        torch.cuda.synchronize()
        samples.append(time.perf_counter() - start)
    seconds = statistics.median(samples[5:])
    memory = torch.cuda.max_memory_allocated() / 2**30
    row = {"case": case, "seconds": seconds, unit: work / seconds, "GiB": memory}
    print(json.dumps(row), flush=True)


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self, heads: int, kv_heads: int, mlp: int, activation: Activation) -> None:
        super().__init__()
        self.heads, self.activation = (heads, kv_heads, kv_heads), activation
        self.head_size = WIDTH // heads
        self.attention_norm, self.mlp_norm = nn.RMSNorm(WIDTH, 1e-5), nn.RMSNorm(WIDTH, 1e-5)
        self.qkv = nn.Linear(WIDTH, sum(self.heads) * self.head_size, bias=False)
        self.out = nn.Linear(WIDTH, WIDTH, bias=False)
        self.gate_up = nn.Linear(WIDTH, 2 * mlp, bias=False)
        self.down = nn.Linear(mlp, WIDTH, bias=False)

    def forward(self, x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
        def rotated(heads: torch.Tensor) -> torch.Tensor:
            a, b = heads.float().chunk(2, -1)
            return torch.cat((a * cos - b * sin, b * cos + a * sin), -1).to(BF16)

        merged = self.qkv(self.attention_norm(x)).unflatten(-1, (-1, self.head_size))
        q, k, v = merged.split(self.heads, 2)
        q, k, v = (each.transpose(1, 2) for each in (rotated(q), rotated(k), v))
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        gate, up = self.gate_up(self.mlp_norm(x)).chunk(2, -1)
        return x + self.down(self.activation(gate) * up)


class Stack(nn.Module):  # type: ignore[misc]
    """Blocks, a head and the loss against fixed random labels."""

    def __init__(self, blocks: list[Block], batch: int, length: int, vocabulary: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(blocks)
        self.head = nn.Sequential(nn.RMSNorm(WIDTH, 1e-5), nn.Linear(WIDTH, vocabulary, bias=False))
        size = blocks[0].head_size
        angles = torch.outer(torch.arange(length), 5e5 ** -(torch.arange(0, size, 2) / size))
        self.rotation = angles[:, None].cos(), angles[:, None].sin()
        labels = torch.randint(vocabulary, (batch * length,))
        for block in blocks:
            block.compile(dynamic=False)
        self.loss_of = torch.compile(
            lambda x: functional.cross_entropy(self.head(x).flatten(0, 1).float(), labels),
            dynamic=False,
        )

    def differentiate(self, x: torch.Tensor) -> None:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            for block in self.blocks:
                x = block(x, *self.rotation)
            self.loss_of(x).backward()


def llama() -> None:
    """The 8B width at 8 layers: bf16 arithmetic, fp32 master weights and moments, clipping."""
    length, vocabulary = 8192, 128256
    with torch.device("cuda"):
        blocks = [Block(32, 8, 14336, functional.silu) for _ in range(8)]
        embed, stack = nn.Embedding(vocabulary, WIDTH), Stack(blocks, 1, length, vocabulary)
        tokens = torch.randint(vocabulary, (1, length))
    model = nn.ModuleList((embed, stack))
    masters = [weight.detach().clone() for weight in model.parameters()]
    weights = list(model.to(BF16).parameters())
    optimiser = torch.optim.AdamW(masters, 3e-4, (0.9, 0.95), weight_decay=0.1, fused=True)

    def step() -> None:
        stack.differentiate(embed(tokens))
        nn.utils.clip_grad_norm_(weights, 1.0)
        for master, weight in zip(masters, weights, strict=True):
            master.grad, weight.grad = weight.grad.float(), None
        optimiser.step()
        optimiser.zero_grad()
        with torch.no_grad():
            torch._foreach_copy_(weights, masters)

    report("llama 8b, 8 layers, 1 x 8192", step, length, "tokens/s")


def decoder() -> None:
    """All bf16, with no clipping."""
    batch, length = 16, 512
    with torch.device("cuda"):
        blocks = [Block(16, 16, 16384, nn.GELU("tanh")) for _ in range(12)]
        stack = Stack(blocks, batch, length, 32000).to(BF16)
        vectors = torch.randn(batch, length, WIDTH, dtype=BF16)
    optimiser = torch.optim.AdamW(stack.parameters(), 1e-4, fused=True)

    def step() -> None:
        stack.differentiate(vectors)
        optimiser.step()
        optimiser.zero_grad()

    report("decoder, 16 x 512", step, batch, "samples/s")


def pi0() -> None:
    """All bf16, with no clipping."""
    import transformers

    batch, cameras, prompt, horizon = 8, 3, 48, 50
    config = transformers.PI0Config()
    vlm = config.vlm_config
    for part in (vlm, vlm.text_config, vlm.vision_config, config.dit_config):
        part.dtype = BF16
    with torch.device("cuda"):
        model = transformers.PI0ForConditionalGeneration._from_config(
            config, dtype=BF16, attn_implementation="sdpa"
        ).train()
        slots = torch.full((batch, cameras * 256), vlm.image_token_id)
        ids = torch.cat((slots, torch.randint(3, vlm.text_config.vocab_size, (batch, prompt))), 1)
        inputs = {
            "input_ids": ids,
            "attention_mask": torch.ones_like(ids),
            "pixel_values": torch.rand(batch, cameras, 3, 224, 224, dtype=BF16) * 2 - 1,
            "pixel_attention_mask": torch.ones(batch, cameras, dtype=torch.bool),
            "state": torch.randn(batch, 32, dtype=BF16),
            "noise": torch.randn(batch, horizon, 32, dtype=BF16),
            "actions": torch.randn(batch, horizon, 32, dtype=BF16),
            "timestep": 0.001 + 0.999 * torch.rand(batch) ** (2 / 3),
        }
    optimiser = torch.optim.AdamW(
        model.parameters(), 2.5e-5, (0.9, 0.95), weight_decay=1e-10, fused=True
    )

    def step() -> None:
        model(**inputs).loss.backward()
        optimiser.step()
        optimiser.zero_grad()

    report("pi0 3/48/50, batch 8", step, batch, "samples/s")


def main() -> None:
    cases = {case.__name__: case for case in (llama, decoder, pi0)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=cases, help="one at a time, so that memory is its own")
    cases[parser.parse_args().case]()


if __name__ == "__main__":
    main()
