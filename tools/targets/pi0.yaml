name: targets-pi0
description: The inference cases of docs/performance.md

benchmarks:
  - {name: pi0.infer, params: {dtype: [bf16, fp8], calls: 1000}}
  - {name: pi0.infer, params: {rest: 10, calls: 200}}
  - {name: pi0.infer, params: {cameras: 2, calls: 200}}
  - {name: pi0.infer, params: {prompt: 20, horizon: 10, calls: 200}}
  - {name: pi0.infer, params: {prompt: [129, 200], calls: 200}}
  - {name: pi0.infer, params: {horizon: 64, calls: 200}}
  - {name: pi0.infer, params: {batch: 2, calls: 100}}
  - {name: pi0.infer, params: {batch: 8, calls: 30}}
  - {name: pi0.infer, params: {cameras: 1, prompt: 0, horizon: 10, calls: 200}}
  - {name: pi0.infer, params: {variant: pi05, calls: 200}}
