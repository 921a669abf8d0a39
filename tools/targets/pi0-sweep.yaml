name: targets-pi0-sweep
description: Pi0 on each side of its kernels' limits; a fall in roofline between neighbours is a cliff

benchmarks:
  - {name: pi0.infer, params: {cameras: [1, 2, 3]}}
  - {name: pi0.infer, params: {prompt: [64, 65, 128, 129, 256, 257]}}
  - {name: pi0.infer, params: {horizon: [63, 64, 65, 127, 128, 129]}}
  - {name: pi0.infer, params: {batch: [2, 3, 4]}}
  - {name: pi0.infer, params: {batch: 2, horizon: [63, 64, 65]}}
