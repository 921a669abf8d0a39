name: targets-large
description: The large memory-bound kernels of docs/performance.md, whose launches must agree

benchmarks:
  - name: kernel.memory
    params: {size: 2GiB}
  - name: kernel.rmsnorm
    params: {rows: 32768, cols: 4096}
  - name: kernel.gelu_mul
    params: {rows: 8192, cols: 16384}
