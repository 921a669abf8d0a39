name: ep
description: Expert-parallel dispatch and combine in both modes, within each node and across them

# On one node the two scopes are the same case, which runs once.
# 24 multiprocessors are what DeepEP takes, which leaves the rest to the experts.
benchmarks:
  - {name: ep.normal, only: accelerator, params: {scope: node, sms: [all, 24]}}
  - {name: ep.low_latency, only: accelerator, params: {scope: node}}
  - {name: ep.normal, only: accelerator, params: {sms: [all, 24]}}
  - {name: ep.low_latency, only: accelerator}

  - {name: ep.normal, only: cpu, params: {scope: node, tokens: 256}}
  - {name: ep.low_latency, only: cpu, params: {scope: node, tokens: 32}}
  - {name: ep.normal, only: cpu, params: {tokens: 256}}
  - {name: ep.low_latency, only: cpu, params: {tokens: 32}}
