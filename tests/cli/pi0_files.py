"""Writes the tiny Pi0 or Pi0.5 as files, from the published formula and not by accelbench."""

import json
import math
import struct

import numpy as np

PALIGEMMA = "paligemma_with_expert.paligemma."
VISION = PALIGEMMA + "model.vision_tower.vision_model."
PREFIX = PALIGEMMA + "model.language_model."
EXPERT = "paligemma_with_expert.gemma_expert.model."
TYPES = {"float32": "F32", "uint16": "BF16", "int64": "I64", "bool": "BOOL", "float16": "F16"}


def bits(name, shape):
    key = 0xCBF29CE484222325
    for byte in f"0/{name}".encode():
        key = (key ^ byte) * 0x100000001B3 % 2**64
    z = np.arange(1, math.prod(shape) + 1, dtype=np.uint64) * np.uint64(
        0x9E3779B97F4A7C15
    ) + np.uint64(key)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        z = (z ^ z >> np.uint64(shift)) * np.uint64(factor)
    return (z >> np.uint64(40)).astype(np.int64).reshape(shape)


def to_bf16(values):
    word = values.astype(np.float32).view(np.uint32)
    return ((word + 0x7FFF + (word >> 16 & 1)) >> 16).astype(np.uint16)


def values(name, shape, scale=1.0, centre=0.0):
    rounded = to_bf16(centre + scale * (bits(name, shape) - 2**23) / 2**23)
    return (rounded.astype(np.uint32) << 16).view(np.float32)


def weight(name, shape):
    if "norm.dense." in name:
        return values(name, shape, 0.5 if name.endswith(".bias") else 0.25)
    if name.endswith(".bias"):
        return values(name, shape, 2**-4)
    if len(shape) == 1:
        return values(name, shape, 2**-3, 1.0 if "vision_tower" in name else 0.0)
    doubled = ".q_proj." in name or ".k_proj." in name
    return values(name, shape, 2.0 ** (doubled - (math.prod(shape[1:]).bit_length() - 1) // 2))


def weights(variant="pi0"):
    """In fp32, by openpi's names."""
    with_bias = {
        VISION + "embeddings.patch_embedding": (144, 3, 14, 14),
        VISION + "post_layernorm": (144,),
        PALIGEMMA + "model.multi_modal_projector.linear": (256, 144),
        "action_in_proj": (128, 32),
        "action_out_proj": (32, 128),
    }
    for index in range(2):
        parts = {
            "layer_norm1": (144,),
            "layer_norm2": (144,),
            "mlp.fc1": (272, 144),
            "mlp.fc2": (144, 272),
        }
        parts |= {f"self_attn.{part}_proj": (144, 144) for part in ("q", "k", "v", "out")}
        with_bias |= {f"{VISION}encoder.layers.{index}.{part}": s for part, s in parts.items()}

    shapes = {
        VISION + "embeddings.position_embedding": (256, 144),
        PALIGEMMA + "lm_head": (512, 256),
    }
    for stack, width in ((PREFIX, 256), (EXPERT, 128)):
        parts = {"input_layernorm": (width,), "post_attention_layernorm": (width,)}
        parts |= {"self_attn.q_proj": (2048, width), "self_attn.o_proj": (width, 2048)}
        parts |= {"self_attn.k_proj": (256, width), "self_attn.v_proj": (256, width)}
        parts |= {"mlp.gate_proj": (2 * width, width), "mlp.up_proj": (2 * width, width)}
        parts |= {"mlp.down_proj": (width, 2 * width)}
        shapes |= {f"{stack}layers.{i}.{part}": s for i in range(3) for part, s in parts.items()}
        shapes[stack + "norm"] = (width,)

    if variant == "pi0":
        with_bias |= {"state_proj": (128, 32), "action_time_mlp_in": (128, 256)}
        with_bias |= {"action_time_mlp_out": (128, 128)}
    else:
        with_bias |= {"time_mlp_in": (128, 128), "time_mlp_out": (128, 128)}
        for norm in [name for name in shapes if name.startswith(EXPERT) and name.endswith("norm")]:
            del shapes[norm]
            with_bias[norm + ".dense"] = (3 * 128, 128)

    named = {f"{name}.weight": shape for name, shape in (shapes | with_bias).items()}
    named |= {f"{name}.bias": shape[:1] for name, shape in with_bias.items()}
    return {name: weight(name, shape) for name, shape in named.items()}


def inputs():
    return {
        "images": values("images.0", (1, 2, 3, 224, 224)),
        "tokens": bits("tokens.0", (1, 13)) % 512,
        "state": values("state.0", (1, 32)),
        "noise": values("noise.0", (1, 10, 32), 2),
    }


def save(path, tensors, edit_header=None):
    header, start = {"__metadata__": {"format": "pt"}}, 0
    for name, array in tensors.items():
        offsets = [start, start := start + array.nbytes]
        header[name] = {
            "dtype": TYPES[array.dtype.name],
            "shape": array.shape,
            "data_offsets": offsets,
        }
    if edit_header:
        edit_header(header)
    text = json.dumps(header).encode()
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(
        struct.pack("<Q", len(text)) + text + b"".join(a.tobytes() for a in tensors.values())
    )
