name: openpi-ddp
description: The four training shapes of openpi's pull request 858, and the real Pi0

benchmarks:
  - name: train.decoder
    params: {batch: [4, 8, 16], sequence: 512}
  - name: train.decoder
    params: {batch: 8, sequence: 1024}
  - name: train.pi0
    params: {batch: 8, state: bf16, steps: 25}
