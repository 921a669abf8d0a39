# What a healthy device of each model achieves. docs/reference/suites-and-profiles.md describes the
# format, and how a site overrides it. These are measured figures and others' pass limits; the
# theoretical peaks are in devices.json. Figures are in standard units: s, GB/s, TFLOP/s.
schema: 1

sources:
  # Medians of `accelbench run` on one card in a virtual machine, with driver 580 and CUDA 13.0.
  measured-h100: measured with accelbench on one H100
  measured-h200: measured with accelbench on one H200
  # https://github.com/NVIDIA/dgxc-benchmarking/blob/841f5466cd86b66abd48049e839c563776f6d716/nccl/README.md
  dgxc: NVIDIA's dgxc-benchmarking log of 8 H100
  # https://github.com/microsoft/superbench-results/blob/5e77aa785ea8409842b4973b23c3acb7e46e352e/v0.4.0/Azure-NDv4-A100-quickscan/baseline.json
  superbench: SuperBench's baseline for Azure NDv4
  # https://github.com/Azure/azurehpc-health-checks/blob/13fa400b10f5cb8d900cf02ea0cdda958a2082b9/conf/nd96isr_h200_v5.conf
  azure-h200: Azure's health check for H200 nodes
  # https://github.com/Azure/azurehpc-health-checks/blob/0894d23697d67bb59ae833d21887edabbb993ef8/conf/nd96isr_mi300x_v5.conf
  azure-mi300x: Azure's health check for MI300X nodes
  # https://github.com/Azure/AI-benchmarking-guide/blob/3bb66cacc25632d8ece36bc1d5128c5ea886a60b/Azure_Results/ND_A100_v4_results.md
  azure-a100: Azure's published results for A100 80 GB nodes
  # https://github.com/Azure/AI-benchmarking-guide/blob/2a370be6de9586d365feed77e014a73f25198f4d/Azure_Results/ND_GB200_v6_results.md
  azure-gb200: Azure's published results for GB200 nodes
  # https://github.com/stas00/ml-engineering/blob/master/network/README.md, of August 2026. It is the
  # ring's figure, which holds without in-switch reduction.
  ml-b200: the ML Engineering book's all-reduce on 4 to 8 B200
  # https://github.com/ai-dynamo/aiconfigurator/blob/032de3f76714545c74d81d247cdb1a3f93f388c9/src/aiconfigurator/systems/h800_sxm.yaml
  as-h100: measured with accelbench on one H100, which has the same processor and memory
  # The next five are pass limits, but lie too near a healthy card's figure to be limits here.
  # https://github.com/Azure/azurehpc-health-checks/blob/2a20aecf0371335db7741a498a836b910d716d15/conf/nd96amsr_a100_v4.conf
  azure-a100-check: Azure's health check for A100 80 GB nodes
  # https://github.com/Azure/azurehpc-health-checks/blob/01c13ee404ec59a92e3e1321bf4a8ae4d715f04c/conf/nc80adis_h100_v5.conf
  azure-h100-nvl: Azure's health check for H100 NVL nodes
  # https://github.com/Azure/azurehpc-health-checks/blob/07af1b273d503edf239a5dc47798ab85593637de/conf/nd128isr_gb300_v6.conf
  azure-gb300: Azure's health check for GB300 nodes
  # https://github.com/ROCm/system-acceptance-docs/blob/01bb1086a89955b094042bff899350acb9c69837/docs/gpus/mi325x.md
  amd-mi325x: AMD's acceptance guide for the MI325X
  # https://github.com/ROCm/system-acceptance-docs/blob/060725dd90cc986ed4ba81d33f1f557c96f5fc49/docs/gpus/mi355x.md
  amd-mi355x: AMD's acceptance guide for the MI355X
  # Floors, for cases that nobody has published a figure for. They catch only a gross fault.
  half-all-reduce: half of this card's figure for a larger all-reduce
  as-h200: two thirds of what an H200, which is the same processor, was measured at
  half-upload: half of what one card uploads alone

models:
  - names: [NVIDIA H100 80GB HBM3]
    pcie_generation: 5
    pcie_width: 16
    peer_links: 18
    figures:
      - {benchmark: transfer.h2d, metric: bandwidth, expected: 46.7, source: measured-h100,
         where: &pinned {memory: pinned, devices: 1, engine: copy, numa: [local, inherit]},
         at_least: &long {size: 64MiB}}
      - {benchmark: transfer.d2h, metric: bandwidth, expected: 51.9, source: measured-h100,
         where: *pinned, at_least: *long}
      - {benchmark: kernel.memory, metric: bandwidth, expected: 3028, source: measured-h100,
         at_least: &beyond_cache {size: 256MiB}}
      - {benchmark: kernel.gemm, metric: throughput, expected: 726, source: measured-h100,
         where: &bf16_gemm {dtype: bf16, m: 8192, n: 8192, k: 8192}}
      - {benchmark: kernel.gemm, metric: throughput, expected: 1266, source: measured-h100,
         where: &fp8_gemm {dtype: fp8, m: 8192, n: 8192, k: 8192}}
      - {benchmark: kernel.rmsnorm, metric: bandwidth, expected: 3010, source: measured-h100,
         where: &norm {pass: forward, dtype: bf16, rows: 32768, cols: 4096, residual: false}}
      - {benchmark: kernel.gelu_mul, metric: bandwidth, expected: 3053, source: measured-h100,
         where: &gate {pass: forward, dtype: bf16, rows: 8192, cols: 16384}}
      - {benchmark: kernel.attention, metric: throughput, expected: 573, source: measured-h100,
         where: &llama {shape: llama, pass: forward, dtype: bf16, impl: [auto, vendor]}}
      - {benchmark: pi0.infer, metric: rate, expected: 97.9, source: measured-h100,
         where: &pi0 {variant: pi0, model: full, cameras: 3, prompt: 48, horizon: 50, steps: 10, batch: 1, masked: 0,
                      padding: 0, dtype: bf16, rest: 0}}
      - {benchmark: pi0.infer, metric: rate, expected: 114.3, source: measured-h100,
         where: &pi0_3_48_50_fp8 {variant: pi0, model: full, cameras: 3, prompt: 48, horizon: 50, steps: 10, batch: 1,
                 masked: 0, padding: 0, dtype: fp8, rest: 0}}
      - {benchmark: pi0.infer, metric: rate, expected: 114.7, source: measured-h100,
         where: &pi0_2_48_50 {variant: pi0, model: full, cameras: 2, prompt: 48, horizon: 50, steps: 10, batch: 1,
                 masked: 0, padding: 0, dtype: bf16, rest: 0}}
      - {benchmark: pi0.infer, metric: rate, expected: 100.6, source: measured-h100,
         where: &pi0_3_20_10 {variant: pi0, model: full, cameras: 3, prompt: 20, horizon: 10, steps: 10, batch: 1,
                 masked: 0, padding: 0, dtype: bf16, rest: 0}}
      - {benchmark: pi0.infer, metric: rate, expected: 82.0, source: measured-h100,
         where: &pi0_3_200_50 {variant: pi0, model: full, cameras: 3, prompt: 200, horizon: 50, steps: 10, batch: 1,
                 masked: 0, padding: 0, dtype: bf16, rest: 0}}
      - {benchmark: pi0.infer, metric: rate, expected: 151.7, source: measured-h100,
         where: &pi0_1_0_10 {variant: pi0, model: full, cameras: 1, prompt: 0, horizon: 10, steps: 10, batch: 1,
                 masked: 0, padding: 0, dtype: bf16, rest: 0}}
      - {benchmark: train.llama, metric: throughput, expected: 12812, source: measured-h100,
         where: {model: 8b, layers: 32, sequence: 8192, batch: 2, dtype: fp8, state: bf16,
                 scaling: current, quantise: blocks, recompute: [auto, full], accumulate: 1, ranks: 1}}
      - {benchmark: train.llama, metric: throughput, limit: 38100, source: as-h200,
         where: &llama_1b {model: 1b, layers: 16, sequence: 8192, batch: 1, dtype: bf16, state: fp32,
                 recompute: [auto, none], accumulate: 1, ranks: 1}}
      - {benchmark: train.llama, metric: throughput, limit: 24400, source: as-h200,
         where: &llama_bf16 {model: 8b, layers: 8, sequence: 8192, batch: 1, dtype: bf16, state: fp32,
                 recompute: [auto, none], accumulate: 1, ranks: 1}}
      - {benchmark: train.llama, metric: throughput, limit: 31300, source: as-h200,
         where: &llama_fp8 {model: 8b, layers: 8, sequence: 8192, batch: 1, dtype: fp8, state: fp32,
                 scaling: current, quantise: blocks, recompute: [auto, none], accumulate: 1, ranks: 1}}
      - {benchmark: train.decoder, metric: throughput, limit: 38, source: as-h200,
         where: &decoder {model: full, layers: 12, sequence: 512, batch: 16, dtype: bf16, state: bf16,
                 recompute: [auto, none], accumulate: 1, ranks: 1}}
      - {benchmark: train.pi0, metric: throughput, limit: 28, source: as-h200,
         where: &pi0_training {variant: pi0, model: full, cameras: 3, prompt: 48, horizon: 50, batch: 8, dtype: bf16, state: bf16,
                 recompute: [auto, none], accumulate: 1, ranks: 1}}
      - {benchmark: transfer.duplex, metric: bandwidth, limit: 23, source: half-upload,
         where: &both_ways {memory: pinned, engine: copy, mode: [standard, parallel]}, at_least: *beyond_cache}
      - {benchmark: collective.all_reduce, metric: bus_bandwidth, expected: 473, source: dgxc,
         where: &one_node {ranks: 8, hosts: 1}, at_least: {size: 2GiB}}
      - {benchmark: collective.all_reduce, metric: bus_bandwidth, limit: 236, source: half-all-reduce,
         where: {hosts: 1}, at_least: &four_cards {size: 1GiB, ranks: 4}}

  - names: [NVIDIA H200]
    pcie_generation: 5
    pcie_width: 16
    peer_links: 18
    figures:
      - {benchmark: transfer.h2d, metric: bandwidth, expected: 53.3, source: measured-h200,
         where: *pinned, at_least: *long}
      - {benchmark: transfer.d2h, metric: bandwidth, expected: 54.0, source: measured-h200,
         where: *pinned, at_least: *long}
      - {benchmark: kernel.memory, metric: bandwidth, expected: 4280, source: measured-h200,
         at_least: *beyond_cache}
      - {benchmark: kernel.gemm, metric: throughput, expected: 748, source: measured-h200,
         where: *bf16_gemm}
      - {benchmark: kernel.gemm, metric: throughput, expected: 1391, source: measured-h200,
         where: *fp8_gemm}
      - {benchmark: kernel.rmsnorm, metric: bandwidth, expected: 3978, source: measured-h200,
         where: *norm}
      - {benchmark: kernel.gelu_mul, metric: bandwidth, expected: 4388, source: measured-h200,
         where: *gate}
      - {benchmark: kernel.attention, metric: throughput, expected: 730, source: measured-h200,
         where: {shape: llama, pass: forward, dtype: bf16, impl: auto}}
      - {benchmark: kernel.attention, metric: throughput, expected: 586, source: measured-h200,
         where: {shape: llama, pass: forward, dtype: bf16, impl: vendor}}
      - {benchmark: kernel.grouped_gemm, metric: throughput, expected: 127, source: measured-h200,
         where: {dtype: bf16, experts: 32, tokens: 128, topk: 8, hidden: 7168, width: 2048, part: both, routing: uniform}}
      - {benchmark: kernel.grouped_gemm, metric: throughput, expected: 247, source: measured-h200,
         where: {dtype: fp8, experts: 32, tokens: 128, topk: 8, hidden: 7168, width: 2048, part: both, routing: uniform}}
      - {benchmark: moe.layer, metric: throughput, expected: 163000, source: measured-h200,
         where: {dtype: bf16, mode: low_latency, experts: 32, tokens: 128, topk: 8, groups: 8, hidden: 7168, width: 2048,
                 routing: uniform, transport: auto, ranks: 1}}
      - {benchmark: moe.layer, metric: throughput, expected: 292500, source: measured-h200,
         where: {dtype: fp8, mode: low_latency, experts: 32, tokens: 128, topk: 8, groups: 8, hidden: 7168, width: 2048,
                 routing: uniform, transport: auto, ranks: 1}}
      - {benchmark: llm.infer, metric: throughput, expected: 4400, source: measured-h200,
         where: {model: 1b, layers: 16, batch: 4, prompt: 256, generate: 32, dtype: bf16, alone: true}}
      - {benchmark: llm.infer, metric: throughput, expected: 11184, source: measured-h200,
         where: {model: 1b, layers: 16, batch: 16, prompt: 1024, generate: 128, dtype: bf16, alone: true}}
      - {benchmark: pi0.infer, metric: rate, expected: 100.4, source: measured-h200, where: *pi0}
      - {benchmark: pi0.infer, metric: rate, expected: 121.5, source: measured-h200, where: *pi0_3_48_50_fp8}
      - {benchmark: pi0.infer, metric: rate, expected: 123.3, source: measured-h200, where: *pi0_2_48_50}
      - {benchmark: pi0.infer, metric: rate, expected: 107.7, source: measured-h200, where: *pi0_3_20_10}
      - {benchmark: pi0.infer, metric: rate, expected: 91.7, source: measured-h200, where: *pi0_3_200_50}
      - {benchmark: pi0.infer, metric: rate, expected: 173.6, source: measured-h200, where: *pi0_1_0_10}
      - {benchmark: train.llama, metric: throughput, expected: 57230, source: measured-h200, where: *llama_1b}
      - {benchmark: train.llama, metric: throughput, expected: 37884, source: measured-h200, where: *llama_bf16}
      - {benchmark: train.llama, metric: throughput, expected: 48445, source: measured-h200, where: *llama_fp8}
      - {benchmark: train.llama, metric: throughput, expected: 16972, source: measured-h200,
         where: {model: 8b, layers: 32, sequence: 8192, batch: 2, dtype: fp8, state: bf16,
                 scaling: current, quantise: blocks, recompute: [auto, none], accumulate: 1, ranks: 1}}
      - {benchmark: train.decoder, metric: throughput, expected: 59.2, source: measured-h200, where: *decoder}
      - {benchmark: train.pi0, metric: throughput, expected: 45.5, source: measured-h200, where: *pi0_training}
      - {benchmark: transfer.duplex, metric: bandwidth, limit: 26, source: half-upload,
         where: *both_ways, at_least: *beyond_cache}
      - {benchmark: transfer.peer, metric: bandwidth, limit: 335, source: azure-h200,
         where: {mode: standard, engine: copy}, at_least: *beyond_cache}
      - {benchmark: collective.all_reduce, metric: bus_bandwidth, limit: 431, source: azure-h200,
         where: *one_node, at_least: {size: 2GiB}}
      - {benchmark: collective.all_reduce, metric: bus_bandwidth, limit: 215, source: half-all-reduce,
         where: {hosts: 1}, at_least: *four_cards}

  - names: [NVIDIA A100-SXM4-40GB, A100-SXM4-40GB]
    pcie_generation: 4
    pcie_width: 16
    peer_links: 12
    figures:
      - {benchmark: transfer.h2d, metric: bandwidth, expected: 25.9, source: superbench,
         where: *pinned, at_least: *long}
      - {benchmark: transfer.d2h, metric: bandwidth, expected: 26.0, source: superbench,
         where: *pinned, at_least: *long}
      - {benchmark: kernel.gemm, metric: throughput, expected: 266, source: superbench,
         where: *bf16_gemm}
      - {benchmark: collective.all_reduce, metric: bus_bandwidth, expected: 235, source: superbench,
         where: *one_node, at_least: {size: 2GiB}}
      - {benchmark: collective.all_reduce, metric: bus_bandwidth, limit: 117, source: half-all-reduce,
         where: {hosts: 1}, at_least: *four_cards}
      - {benchmark: transfer.duplex, metric: bandwidth, limit: 13, source: half-upload,
         where: *both_ways, at_least: *beyond_cache}

  - names: [NVIDIA A100-SXM4-80GB, A100-SXM4-80GB]
    pcie_generation: 4
    pcie_width: 16
    peer_links: 12
    figures:
      - {benchmark: transfer.h2d, metric: bandwidth, expected: 24, source: azure-a100-check,
         where: *pinned, at_least: *long}
      - {benchmark: transfer.d2h, metric: bandwidth, expected: 24, source: azure-a100-check,
         where: *pinned, at_least: *long}
      - {benchmark: kernel.memory, metric: bandwidth, expected: 1610, source: azure-a100,
         at_least: *beyond_cache}
      # Measured in fp16, which these tensor cores run at the same rate.
      - {benchmark: kernel.gemm, metric: throughput, expected: 253, source: azure-a100,
         where: {dtype: [fp16, bf16], m: 8192, n: 8192, k: 8192}}
      - {benchmark: collective.all_reduce, metric: bus_bandwidth, expected: 230, source: azure-a100,
         where: *one_node, at_least: {size: 2GiB}}
      - {benchmark: collective.all_reduce, metric: bus_bandwidth, limit: 115, source: half-all-reduce,
         where: {hosts: 1}, at_least: *four_cards}
      - {benchmark: transfer.duplex, metric: bandwidth, limit: 12, source: half-upload,
         where: *both_ways, at_least: *beyond_cache}

  # Its NVLink bridge is optional, so nothing is expected between cards.
  - names: [NVIDIA H100 NVL]
    pcie_generation: 5
    pcie_width: 16
    figures:
      - {benchmark: transfer.h2d, metric: bandwidth, expected: 52, source: azure-h100-nvl,
         where: *pinned, at_least: *long}
      - {benchmark: transfer.d2h, metric: bandwidth, expected: 52, source: azure-h100-nvl,
         where: *pinned, at_least: *long}

  - names: [NVIDIA H800]
    pcie_generation: 5
    pcie_width: 16
    peer_links: 8
    figures:
      - {benchmark: transfer.h2d, metric: bandwidth, expected: 46.7, source: as-h100,
         where: *pinned, at_least: *long}
      - {benchmark: transfer.d2h, metric: bandwidth, expected: 51.9, source: as-h100,
         where: *pinned, at_least: *long}
      - {benchmark: kernel.memory, metric: bandwidth, expected: 3028, source: as-h100,
         at_least: *beyond_cache}
      - {benchmark: kernel.gemm, metric: throughput, expected: 726, source: as-h100, where: *bf16_gemm}
      - {benchmark: kernel.gemm, metric: throughput, expected: 1266, source: as-h100, where: *fp8_gemm}

  - names: [NVIDIA H20, NVIDIA H20-3e]
    pcie_generation: 5
    pcie_width: 16
    peer_links: 18

  - names: [NVIDIA B200]
    pcie_generation: 5
    pcie_width: 16
    peer_links: 18
    figures:
      - {benchmark: collective.all_reduce, metric: bus_bandwidth, expected: 673, source: ml-b200,
         where: {hosts: 1}, at_least: {size: 8GiB, ranks: 4}}
      - {benchmark: collective.all_reduce, metric: bus_bandwidth, limit: 336, source: half-all-reduce,
         where: {hosts: 1}, at_least: *four_cards}

  - names: [NVIDIA B300 SXM6 AC]
    peer_links: 18

  # Beside a Grace CPU, data crosses NVLink-C2C, and a healthy GPU's PCIe link has one lane.
  - names: [NVIDIA GH200 120GB, NVIDIA GH200 480GB, NVIDIA GH200 144G HBM3e]
    pcie_generation: 4
    pcie_width: 1

  - names: [NVIDIA GB200]
    pcie_generation: 4
    pcie_width: 1
    peer_links: 18
    figures:
      - {benchmark: transfer.h2d, metric: bandwidth, expected: 201, source: azure-gb200,
         where: &own_grace {memory: pinned, devices: 1, engine: copy, numa: local}, at_least: *beyond_cache}
      - {benchmark: transfer.d2h, metric: bandwidth, expected: 193, source: azure-gb200,
         where: *own_grace, at_least: *beyond_cache}
      - {benchmark: kernel.gemm, metric: throughput, expected: 2876, source: azure-gb200,
         where: *fp8_gemm}
      - {benchmark: collective.all_reduce, metric: bus_bandwidth, expected: 666, source: azure-gb200,
         where: &one_tray {ranks: 4, hosts: 1}, at_least: {size: 2GiB}}
      - {benchmark: collective.all_reduce, metric: bus_bandwidth, limit: 333, source: half-all-reduce,
         where: {hosts: 1}, at_least: *four_cards}

  # No peer_links: a DGX Station's GPU has this name too, and no peer.
  - names: [NVIDIA GB300]
    pcie_generation: 4
    pcie_width: 1
    figures:
      - {benchmark: transfer.h2d, metric: bandwidth, expected: 180, source: azure-gb300,
         where: *own_grace, at_least: *beyond_cache}
      - {benchmark: transfer.d2h, metric: bandwidth, expected: 180, source: azure-gb300,
         where: *own_grace, at_least: *beyond_cache}
      - {benchmark: collective.all_reduce, metric: bus_bandwidth, expected: 681, source: azure-gb300,
         where: *one_tray, at_least: {size: 16GiB}}
      - {benchmark: collective.all_reduce, metric: bus_bandwidth, limit: 340, source: half-all-reduce,
         where: {hosts: 1}, at_least: *four_cards}

  - names: [AMD Instinct MI300X, AMD Instinct MI300X VF]
    pcie_generation: 5
    pcie_width: 16
    figures:
      - {benchmark: transfer.h2d, metric: bandwidth, limit: 48, source: azure-mi300x,
         where: *pinned, at_least: *beyond_cache}
      - {benchmark: transfer.d2h, metric: bandwidth, limit: 48, source: azure-mi300x,
         where: *pinned, at_least: *beyond_cache}
      - {benchmark: collective.all_reduce, metric: bus_bandwidth, limit: 314, source: azure-mi300x,
         where: *one_node, at_least: {size: 16GiB}}
      - {benchmark: collective.all_reduce, metric: bus_bandwidth, limit: 157, source: half-all-reduce,
         where: *one_node, at_least: {size: 1GiB}}
      - {benchmark: transfer.duplex, metric: bandwidth, limit: 24, source: half-upload,
         where: *both_ways, at_least: *beyond_cache}

  - names: [AMD Instinct MI325X, AMD Instinct MI325X VF]
    pcie_generation: 5
    pcie_width: 16
    figures:
      - {benchmark: collective.all_reduce, metric: bus_bandwidth, expected: 304, source: amd-mi325x,
         where: *one_node, at_least: {size: 8GiB}}
      - {benchmark: collective.all_reduce, metric: bus_bandwidth, limit: 152, source: half-all-reduce,
         where: *one_node, at_least: {size: 1GiB}}

  - names: [AMD Instinct MI355X, AMD Instinct MI355X VF]
    pcie_generation: 5
    pcie_width: 16
    figures:
      - {benchmark: collective.all_reduce, metric: bus_bandwidth, expected: 304, source: amd-mi355x,
         where: *one_node, at_least: {size: 8GiB}}
      - {benchmark: collective.all_reduce, metric: bus_bandwidth, limit: 152, source: half-all-reduce,
         where: *one_node, at_least: {size: 1GiB}}
