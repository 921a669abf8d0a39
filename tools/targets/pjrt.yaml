name: targets-pjrt
description: The cases of docs/performance.md that run on the pjrt back end

benchmarks:
  - {name: transfer.h2d, params: {size: 1GiB, memory: pageable, mode: [standard, chunked]}}
  - {name: kernel.gemm, params: {m: 8192, n: 8192, k: 8192}}
