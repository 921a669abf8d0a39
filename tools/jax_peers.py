#!/usr/bin/env python3
"""What a JAX user gets for a 1 GiB upload from pageable memory, as one JSON line."""

import json
import statistics
import time

import jax
import numpy


def main() -> None:
    host = numpy.random.default_rng(0).integers(0, 1 << 32, 1 << 28, dtype=numpy.uint32)
    samples = []
    for _ in range(9):
        start = time.perf_counter()
        jax.device_put(host).block_until_ready()
        samples.append(time.perf_counter() - start)
    seconds = statistics.median(samples[2:])
    print(json.dumps({"case": "pjrt h2d pageable", "peer": "jax.device_put", "seconds": seconds}))


if __name__ == "__main__":
    main()
