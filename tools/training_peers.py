#!/usr/bin/env python3
"""What a PyTorch user gets on this GPU, on the training steps that accelbench benchmarks.

Prints one JSON line per case, with the median step. Every model is compiled block by block, as in
torchtitan, and every update is one fused pass. Llama and the decoder use cuDNN's attention; Pi0 is
transformers' own. In fp8, the layers that accelbench quantises by default use torch._scaled_mm, in
the same recipe.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

BF16, E4M3, E5M2 = torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2
Activation = Callable[[torch.Tensor], torch.Tensor]
Tensors = tuple[torch.Tensor, ...]
# A step returns its loss.
Step = Callable[[], torch.Tensor]


class Setting(NamedTuple):
    fp8: bool
    # Small enough for a CPU, to try the script.
    tiny: bool

    @property
    def device(self) -> torch.device:
        return torch.device("cpu" if self.tiny else "cuda")


def report(case: str, setting: Setting, step: Step, work: int, unit: str) -> None:
    samples, losses = [], []
    for _ in range(16):
        start = time.perf_counter()
        losses.append(step().item())  # waits for the update too, which is on the same stream
        samples.append(time.perf_counter() - start)
        # Compiling takes memory of its own.
        if len(samples) == 5 and not setting.tiny:
            torch.cuda.reset_peak_memory_stats()
    seconds = statistics.median(samples[5:])
    row = {
        "case": case + (", fp8" if setting.fp8 else "") + (", tiny" if setting.tiny else ""),
        "seconds": seconds,
        unit: work / seconds,
        "GiB": 0 if setting.tiny else torch.cuda.max_memory_allocated() / 2**30,
        "first_loss": losses[0],
        "last_loss": losses[-1],
    }
    print(json.dumps(row), flush=True)


def quantised(x: torch.Tensor, dtype: torch.dtype) -> tuple[torch.Tensor, torch.Tensor]:
    """Scaled by its current amax, and what undoes that."""
    largest = torch.finfo(dtype).max
    scale = x.abs().amax().float().clamp(min=1e-12) / largest
    return (x.float() / scale).clamp(-largest, largest).to(dtype), scale


def product(
    a: torch.Tensor, b: torch.Tensor, scales: tuple[torch.Tensor, torch.Tensor], fast: bool = False
) -> torch.Tensor:
    """a @ b.T, in the one layout that fp8 kernels take."""
    return torch._scaled_mm(
        a.contiguous(), b.contiguous().t(), *scales, out_dtype=BF16, use_fast_accum=fast
    )


class Fp8Product(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(saved: Any, x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        (x, x_scale), (weight, weight_scale) = quantised(x, E4M3), quantised(weight, E4M3)
        saved.save_for_backward(x, x_scale, weight, weight_scale)
        return product(x, weight, (x_scale, weight_scale), fast=True)

    @staticmethod
    def backward(saved: Any, d_y: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        x, x_scale, weight, weight_scale = saved.saved_tensors
        d_y, scale = quantised(d_y, E5M2)
        d_x = product(d_y, weight.t(), (scale, weight_scale))
        return d_x, product(d_y.t(), x.t(), (scale, x_scale))


class Fp8Linear(nn.Linear):  # type: ignore[misc]
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = Fp8Product.apply(x.flatten(0, -2), self.weight).unflatten(0, x.shape[:-1])
        return y if self.bias is None else y + self.bias


def use_fp8(parts: Iterable[nn.Module]) -> None:
    for part in parts:
        for layer in part.modules():
            if type(layer) is nn.Linear:
                layer.__class__ = Fp8Linear


def update_weight(
    weight: torch.Tensor, state: list[torch.Tensor], gradient: torch.Tensor, factors: torch.Tensor
) -> None:
    master, mean, variance = state
    clip, mean_correction, variance_correction = factors
    gradient = gradient.float() * clip
    mean.mul_(0.9).add_(0.1 * gradient)
    variance.mul_(0.95).add_(0.05 * gradient * gradient)
    change = mean * mean_correction / ((variance * variance_correction).sqrt() + 1e-8)
    weight.copy_(master.sub_(3e-4 * (0.1 * master + change)))


class MasterAdamW:
    """Clips, updates the fp32 master and rounds it, in one compiled pass over each bf16 weight.

    torch.optim's fused AdamW would need a pass before it, to widen the gradient, and one after.
    """

    def __init__(self, model: nn.Module) -> None:
        masters = [weight.detach().clone() for weight in model.parameters()]
        self.states = [[each, torch.zeros_like(each), torch.zeros_like(each)] for each in masters]
        self.weights = list(model.to(BF16).parameters())
        self.betas = torch.tensor([0.9, 0.95], device=masters[0].device)
        self.update, self.steps = torch.compile(update_weight, dynamic=False, fullgraph=True), 0

    def step(self) -> None:
        self.steps += 1
        norm = nn.utils.get_total_norm([weight.grad for weight in self.weights]).float()
        clip = (1 / (norm + 1e-6)).clamp(max=1)
        factors = torch.cat((clip[None], 1 / (1 - self.betas**self.steps)))
        for weight, state in zip(self.weights, self.states, strict=True):
            self.update(weight.detach(), state, weight.grad, factors)
            weight.grad = None


class Block(nn.Module):  # type: ignore[misc]
    def __init__(
        self, width: int, heads: int, kv_heads: int, mlp: int, activation: Activation
    ) -> None:
        super().__init__()
        self.heads, self.activation = (heads, kv_heads, kv_heads), activation
        self.head_size = width // heads
        self.attention_norm, self.mlp_norm = nn.RMSNorm(width, 1e-5), nn.RMSNorm(width, 1e-5)
        self.qkv = nn.Linear(width, sum(self.heads) * self.head_size, bias=False)
        self.out = nn.Linear(width, width, bias=False)
        self.gate_up = nn.Linear(width, 2 * mlp, bias=False)
        self.down = nn.Linear(mlp, width, bias=False)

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
        width, size = blocks[0].out.out_features, blocks[0].head_size
        self.head = nn.Sequential(nn.RMSNorm(width, 1e-5), nn.Linear(width, vocabulary, bias=False))
        angles = torch.outer(torch.arange(length), 5e5 ** -(torch.arange(0, size, 2) / size))
        self.rotation = angles[:, None].cos(), angles[:, None].sin()
        labels = torch.randint(vocabulary, (batch * length,))
        for block in blocks:
            block.compile(dynamic=False)
        self.loss_of = torch.compile(
            lambda x: functional.cross_entropy(self.head(x).flatten(0, 1).float(), labels),
            dynamic=False,
        )

    def differentiate(self, x: torch.Tensor) -> torch.Tensor:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION if x.is_cuda else SDPBackend.MATH):
            for block in self.blocks:
                x = block(x, *self.rotation)
            loss = self.loss_of(x)
            loss.backward()
        return loss.detach()


def llama(setting: Setting) -> None:
    """The 8B width at 8 layers: fp32 master weights and moments, clipping."""
    length, vocabulary, width, mlp = (
        (32, 256, 256, 128) if setting.tiny else (8192, 128256, 4096, 14336)
    )
    with setting.device:
        blocks = [Block(width, 32, 8, mlp, functional.silu) for _ in range(8)]
        use_fp8(blocks if setting.fp8 else [])
        embed, stack = nn.Embedding(vocabulary, width), Stack(blocks, 1, length, vocabulary)
        tokens = torch.randint(vocabulary, (1, length))
    optimiser = MasterAdamW(nn.ModuleList((embed, stack)))

    def step() -> torch.Tensor:
        loss = stack.differentiate(embed(tokens))
        optimiser.step()
        return loss

    report("llama 8b, 8 layers, 1 x 8192", setting, step, length, "tokens/s")


def decoder(setting: Setting) -> None:
    """bf16 state, with no clipping."""
    batch, length, vocabulary, width = (2, 16, 256, 64) if setting.tiny else (16, 512, 32000, 4096)
    with setting.device:
        blocks = [Block(width, 16, 16, 4 * width, nn.GELU("tanh")) for _ in range(12)]
        use_fp8(blocks if setting.fp8 else [])
        stack = Stack(blocks, batch, length, vocabulary).to(BF16)
        vectors = torch.randn(batch, length, width, dtype=BF16)
    optimiser = torch.optim.AdamW(stack.parameters(), 1e-4, fused=True)

    def step() -> torch.Tensor:
        # Otherwise the first block would be compiled apart.
        loss = stack.differentiate(vectors.detach().requires_grad_())
        optimiser.step()
        optimiser.zero_grad()
        return loss

    report("decoder, 16 x 512", setting, step, batch, "samples/s")


class BlockCache:
    """One block's keys and values, in place of transformers' cache of them all."""

    def __init__(self, earlier: Tensors) -> None:
        self.seen = earlier

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any) -> Tensors:
        own: Tensors = keys, values
        if self.seen:
            own = tuple(torch.cat(pair, 2) for pair in zip(self.seen, own, strict=True))
        self.seen = own
        return own


@torch.compile(dynamic=False, fullgraph=True)  # type: ignore[misc]
def run_gemma_block(block: nn.Module, x: torch.Tensor, earlier: Tensors, **rest: Any) -> Tensors:
    cache = BlockCache(earlier)
    y = type(block).forward(block, x, past_key_values=cache, **rest)
    return (y,) if earlier else (y, *cache.seen)


def compile_gemma_block(block: nn.Module) -> None:
    """With its place in the KV cache hidden, so that a tower's blocks are compiled once."""
    index, block.self_attn.layer_idx = block.self_attn.layer_idx, 0

    def forward(x: torch.Tensor, past_key_values: Any, **rest: Any) -> torch.Tensor:
        held = past_key_values.layers[index]
        earlier = (held.keys, held.values) if held.is_initialized else ()
        y, *own = run_gemma_block(block, x, earlier, **rest)
        if own:
            past_key_values.update(*own, index)
        return y

    block.forward = forward


def pi0(setting: Setting) -> None:
    """bf16 state, with no clipping."""
    import transformers

    batch, cameras, prompt, horizon = (1, 1, 16, 50) if setting.tiny else (8, 3, 48, 50)
    config = transformers.PI0Config()
    vlm = config.vlm_config
    for part in (vlm, vlm.text_config, vlm.vision_config, config.dit_config):
        part.dtype = BF16
    if setting.tiny:
        for part in (vlm.text_config, vlm.vision_config, config.dit_config):
            part.hidden_size, part.intermediate_size, part.num_hidden_layers = 32, 64, 3
        vlm.projection_dim = vlm.vision_config.projection_dim = 32
    with setting.device:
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
    vision = model.model.vlm.vision_tower.encoder.layers
    *prefix, last = model.model.vlm.language_model.layers
    # Only its keys and values are read. Compiled, it would differentiate the rest too.
    last.mlp = nn.Identity()
    use_fp8(block.mlp for block in (*vision, *prefix) if setting.fp8)
    for block in vision:
        block.compile(dynamic=False)
    for block in (*prefix, *model.model.dit.layers):
        compile_gemma_block(block)
    optimiser = torch.optim.AdamW(
        model.parameters(), 2.5e-5, (0.9, 0.95), weight_decay=1e-10, fused=True
    )

    def step() -> torch.Tensor:
        loss = model(**inputs).loss
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        return loss.detach()

    report("pi0 3/48/50, batch 8", setting, step, batch, "samples/s")


def main() -> None:
    cases = {case.__name__: case for case in (llama, decoder, pi0)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=cases, help="one at a time, so that memory is its own")
    parser.add_argument("--dtype", choices=("bf16", "fp8"), default="bf16")
    parser.add_argument("--tiny", action="store_true", help="try the script on a CPU")
    given = parser.parse_args()
    torch.manual_seed(0)
    # The update is compiled for each shape. Past the limit, code would silently run eagerly.
    torch._dynamo.config.recompile_limit = 32
    torch._dynamo.config.fail_on_recompile_limit_hit = True
    cases[given.case](Setting(given.dtype == "fp8", given.tiny))


if __name__ == "__main__":
    main()
