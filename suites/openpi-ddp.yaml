name: openpi-ddp
description: The four training shapes of openpi's pull request 858, and the real Pi0

benchmarks:
  - name: train.decoder
    only: accelerator
    params: {batch: [4, 8, 16], sequence: 512}
  - name: train.decoder
    only: accelerator
    params: {batch: 8, sequence: 1024}
  - name: train.pi0
    only: accelerator
    params: {batch: 8, state: bf16, steps: 25}

  - name: train.decoder
    only: cpu
    params: {model: tiny, batch: 4, sequence: 128}
  - name: train.pi0
    only: cpu
    params: {model: tiny, cameras: 1, prompt: 8, horizon: 10, batch: 2, state: bf16, steps: 10}
