name: targets-other
description: The small kernels of docs/performance.md

benchmarks:
  - name: kernel.rmsnorm
    params: {rows: 816, cols: 2048}
  - name: kernel.gelu_mul
    params: {rows: 816, cols: 16384}
  - name: kernel.attention
    params: {shape: [siglip, gemma-prefix, pi0-expert], impl: [vendor, native]}
  - name: kernel.attention
    params: {shape: [siglip, gemma-prefix], pass: both, impl: vendor}
  - name: ep.low_latency
    params: {tokens: [128, 4096]}
