name: targets-large
description: The large kernels of docs/performance.md, whose launches must agree

benchmarks:
  - name: kernel.memory
    params: {size: 2GiB}
  - name: kernel.gemm
    params: {m: 8192, n: 8192, k: 8192, dtype: [bf16, fp8]}
  - name: kernel.rmsnorm
    params: {rows: 32768, cols: 4096}
  - name: kernel.gelu_mul
    params: {rows: 8192, cols: 16384}
  - name: kernel.attention
    params: {shape: llama, pass: [forward, both], impl: vendor}
  - name: kernel.attention
    params: {shape: llama, impl: native}
