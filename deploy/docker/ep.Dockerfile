# docker build -f deploy/docker/ep.Dockerfile -t ep-benchmarking:latest .
# accelbench with MoRI, rocSHMEM and DeepEP. The base, which has ROCm and PyTorch, and the three
# revisions are those that AMD's MAD uses together.
ARG BASE=lmsysorg/sglang:v0.5.20-rocm10-mi30x
FROM ${BASE}
ARG GPU_ARCH=gfx942
ARG NIC=cx7
ARG MORI_REVISION=v1.2.3.post1
ARG ROCSHMEM_REVISION=62324a8858fe285313fa7f6d6bc99caeed5d611e
ARG DEEPEP_REVISION=0f63d3e97f0e43b47926179d7f3f304b3bc9554e
ENV GPU_ARCH_LIST=${GPU_ARCH} MORI_ROOT=/opt/mori DEEPEP_ROOT=/opt/DeepEP ROCSHMEM_TEST_UUID=1 PYTHONPATH=""

RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      cmake git libdrm-dev libdw1 libgrpc++-dev libibverbs-dev libopenmpi-dev libpci-dev \
      libprotobuf-dev ninja-build openmpi-bin pkg-config protobuf-compiler-grpc \
    && rm -rf /var/lib/apt/lists/*

WORKDIR ${MORI_ROOT}
RUN git clone https://github.com/ROCm/mori.git . \
    && git checkout "${MORI_REVISION}" && git submodule update --init --recursive \
    && pip install --no-cache-dir -r requirements-build.txt Cython prettytable tqdm \
    && MORI_GPU_ARCHS="${GPU_ARCH}" pip install --no-cache-dir --no-build-isolation . \
    && rm -rf /root/.mori /tmp/mori_jit_*

WORKDIR /opt/rocm-systems
RUN git clone --filter=blob:none --sparse https://github.com/ROCm/rocm-systems.git . \
    && git sparse-checkout set projects/rocshmem && git checkout "${ROCSHMEM_REVISION}"
WORKDIR /opt/rocm-systems/build
RUN ../projects/rocshmem/scripts/build_configs/all_backends \
      -DUSE_EXTERNAL_MPI=OFF "-DGPU_TARGETS=${GPU_ARCH}"

WORKDIR ${DEEPEP_ROOT}
RUN git clone https://github.com/ROCm/DeepEP.git . && git checkout "${DEEPEP_REVISION}" \
    && PYTORCH_ROCM_ARCH="${GPU_ARCH}" python3 setup.py --variant rocm --nic "${NIC}" build develop

COPY . /opt/accelbench
WORKDIR /opt/accelbench
RUN bash deploy/docker/install.sh -DACCELBENCH_PJRT=OFF -DACCELBENCH_CUDA=OFF "-DACCELBENCH_HIP_ARCHITECTURES=${GPU_ARCH}" \
    && test -f /usr/local/lib/accelbench/hip.so
WORKDIR /tmp
CMD ["accelbench", "doctor"]
