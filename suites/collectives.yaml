name: collectives
description: Every collective over all ranks from 8 bytes up, and the rank-to-rank matrix

benchmarks:
  - {name: collective.all_reduce, only: accelerator, params: &large {size: {from: 8, to: 8GiB, times: 4}}}
  - {name: collective.all_gather, only: accelerator, params: *large}
  - {name: collective.reduce_scatter, only: accelerator, params: *large}
  - {name: collective.all_to_all, only: accelerator, params: *large}
  - {name: collective.broadcast, only: accelerator, params: *large}
  - {name: collective.send_recv, only: accelerator, params: *large}
  - {name: collective.pairs, only: accelerator, optional: true, params: {size: 256MiB}} # it needs two ranks

  - {name: collective.all_reduce, only: cpu, params: &small {size: {from: 8, to: 16MiB, times: 8}}}
  - {name: collective.all_gather, only: cpu, params: *small}
  - {name: collective.reduce_scatter, only: cpu, params: *small}
  - {name: collective.all_to_all, only: cpu, params: *small}
  - {name: collective.broadcast, only: cpu, params: *small}
  - {name: collective.send_recv, only: cpu, params: *small}
  - {name: collective.pairs, only: cpu, optional: true, params: {size: 4MiB}}
