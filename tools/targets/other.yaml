name: targets-other
description: The small memory-bound kernels of docs/performance.md

benchmarks:
  - name: kernel.rmsnorm
    params: {rows: 816, cols: 2048}
  - name: kernel.gelu_mul
    params: {rows: 816, cols: 16384}
  - name: ep.low_latency
    params: {tokens: [128, 4096]}
