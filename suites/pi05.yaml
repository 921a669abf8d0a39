name: pi05
description: Pi0.5 inference at the shape with a golden output, 1,000 calls each

benchmarks:
  - name: pi0.infer
    only: accelerator
    params: {variant: pi05, calls: 1000}
  - name: pi0.infer
    only: accelerator
    optional: true # Ampere has no fp8
    params: {variant: pi05, dtype: fp8, calls: 1000}

  - name: pi0.infer
    only: cpu
    params: {variant: pi05, model: tiny, cameras: 2, prompt: 13, horizon: 10, dtype: [fp32, bf16, fp8]}
