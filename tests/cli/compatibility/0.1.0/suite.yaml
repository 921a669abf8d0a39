name: compatibility
description: Every form that a suite may have, and every kind of record
benchmarks:
  - kernel.launch
  - name: kernel.gemm
    params: {m: 64, n: 64, k: 64, dtype: [bf16]}
  - name: transfer.h2d
    params: &copy
      memory: pageable
      size: {from: 1MiB, to: 2MiB, times: 2}
  - name: transfer.d2h
    only: cpu
    params: {<<: *copy, devices: all, size: [{from: 1MB, to: 1MB, step: 1kB}]}
  - name: transfer.peer
    params: {devices: 2, size: 1MiB}
  - name: transfer.h2d
    optional: true
    params: {devices: 4, size: 1MiB}
  - name: kernel.memory
    only: accelerator
  - name: collective.all_reduce
    params: {size: 1MiB}
  - name: pi0.infer
    params: {model: tiny, cameras: 1, prompt: 8, horizon: 10}
  - name: train.llama
    params: {model: tiny, sequence: 16, steps: 3, lr: 1e-3}
