name: pcie-single-vm
description: Host transfers to every device at once, in all four modes and both placements

# As in Google's accelerator-microbenchmarks for Ironwood. They apply only to the pjrt back end.
libtpu:
  LIBTPU_INIT_ARGS: --xla_tpu_dvfs_p_state=7 # fixes the chip's clock while the run lasts
  TPU_PREMAPPED_BUFFER_SIZE: 68719476736 # 64 GiB
  TPU_PREMAPPED_BUFFER_TRANSFER_THRESHOLD_BYTES: 68719476736

benchmarks:
  - name: transfer.h2d
    params: &sweep
      devices: all
      memory: [pinned, pageable]
      mode: [standard, parallel, threaded, chunked]
      size: {from: 1MiB, to: 1GiB, times: 32}
  - name: transfer.d2h
    params: *sweep
  - name: transfer.duplex
    params: {devices: all, mode: parallel, size: 1GiB}

  - name: transfer.h2d
    params: &interleaved
      devices: all
      memory: [pinned, pageable]
      mode: [parallel, chunked]
      numa: interleave
      size: 1GiB
  - name: transfer.d2h
    params: *interleaved
