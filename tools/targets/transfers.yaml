name: targets-transfers
description: The transfers of docs/performance.md

benchmarks:
  - name: transfer.h2d
    params: &pinned {size: 1GiB}
  - name: transfer.d2h
    params: *pinned
  - name: transfer.h2d
    params: &chunked {size: 1GiB, memory: pageable, mode: chunked}
  - name: transfer.d2h
    params: *chunked
