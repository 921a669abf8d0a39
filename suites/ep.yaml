name: ep
description: Expert-parallel dispatch and combine in both modes, within each node and across them

# On one node the two scopes are the same case, which runs once.
benchmarks:
  - {name: ep.normal, only: accelerator, params: {scope: node}}
  - {name: ep.low_latency, only: accelerator, params: {scope: node}}
  - {name: ep.normal, only: accelerator}
  - {name: ep.low_latency, only: accelerator}

  # DeepEP's budget, which leaves the other multiprocessors to the experts. pjrt cannot set one.
  - {name: ep.normal, only: accelerator, optional: true, params: {scope: node, sms: 24}}
  - {name: ep.normal, only: accelerator, optional: true, params: {sms: 24}}

  - {name: ep.normal, only: cpu, params: {scope: node, tokens: 256}}
  - {name: ep.low_latency, only: cpu, params: {scope: node, tokens: 32}}
  - {name: ep.normal, only: cpu, params: {tokens: 256}}
  - {name: ep.low_latency, only: cpu, params: {tokens: 32}}
