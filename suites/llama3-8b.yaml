name: llama3-8b
description: torchtitan's H200 reference run of Llama 3 8B, up to the step that it is read at

benchmarks:
  - name: train.llama
    params:
      model: 8b
      sequence: 8192
      batch: 2
      dtype: fp8
      state: fp32
      parallel: fsdp
      recompute: selective
      steps: 100
