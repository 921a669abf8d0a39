schema: 1
sources:
  rack: measured when the rack was accepted
models:
  - names: [NVIDIA H200, Example CPU (simulated)]
    reason: every key that a profile may have
    pcie_generation: 5
    pcie_width: 8
    peer_links: 18
    power_limit_w: 700
    network: rdma
    nics: {count: 4, gbps: 200}
    figures:
      - benchmark: transfer.h2d
        metric: bandwidth
        where: {memory: [pinned, pageable]}
        at_least: {size: 2MiB}
        expected: 9000
        limit: 8000
        source: rack
