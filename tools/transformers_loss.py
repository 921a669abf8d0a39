#!/usr/bin/env python3
"""Writes the start of a text as an llm.c token file, and prints transformers' loss on it.

It is what `train.llama` must give at its first step, with the same weights, data, batch and
sequence. It needs no GPU.
"""

import argparse
import pathlib
import struct

import torch
import transformers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", help="the folder of a Llama checkpoint, with its tokenizer")
    parser.add_argument("text", type=pathlib.Path)
    parser.add_argument("data", type=pathlib.Path, help="the token file to write")
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--sequence", type=int, default=512)
    given = parser.parse_args()

    count = given.batch * given.sequence + 1
    tokenizer = transformers.AutoTokenizer.from_pretrained(given.weights)
    ids = tokenizer(given.text.read_text())["input_ids"][:count]
    if len(ids) < count:
        parser.error(f"{given.text} has {len(ids)} tokens, and one step needs {count}")
    given.data.write_bytes(struct.pack(f"<3i1012x{count}I", 20240801, 7, count, *ids))

    model = transformers.AutoModelForCausalLM.from_pretrained(given.weights, dtype=torch.float32)
    tokens = torch.tensor(ids)
    logits = model(tokens[:-1].view(given.batch, -1)).logits
    loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens[1:])
    loss.backward()
    norm = sum(weight.grad.double().square().sum() for weight in model.parameters()) ** 0.5
    print(f"loss {loss.item():.6f}, gradient norm {float(norm):.6f}")


if __name__ == "__main__":
    main()
