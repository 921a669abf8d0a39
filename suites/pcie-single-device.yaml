name: pcie-single-device
description: Host transfers to one device at a time, over sizes and settings

# As in Google's accelerator-microbenchmarks for Ironwood. They apply only to the pjrt back end.
libtpu:
  LIBTPU_INIT_ARGS: --xla_tpu_dvfs_p_state=7 # fixes the chip's clock while the run lasts
  TPU_PREMAPPED_BUFFER_SIZE: 68719476736 # 64 GiB
  TPU_PREMAPPED_BUFFER_TRANSFER_THRESHOLD_BYTES: 68719476736

benchmarks:
  - name: transfer.h2d
    params: &sweep
      memory: [pinned, pageable]
      mode: [standard, chunked] # with one device, the other modes are the same as standard
      size: {from: 4KiB, to: 1GiB, times: 8}
  - name: transfer.d2h
    params: *sweep
  - name: transfer.duplex
    params: {size: 1GiB}

  - name: transfer.h2d
    optional: true # pjrt cannot copy with a kernel
    params: &kernel {size: 1GiB, engine: kernel}
  - name: transfer.d2h
    optional: true
    params: *kernel

  - name: transfer.h2d
    optional: true # it needs two NUMA nodes
    params: &far {size: 1GiB, numa: remote}
  - name: transfer.d2h
    optional: true
    params: *far
