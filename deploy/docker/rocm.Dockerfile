# docker build -f deploy/docker/rocm.Dockerfile -t accelbench:rocm .
ARG BASE=rocm/dev-ubuntu-24.04:7.0-complete
FROM ${BASE}
# gfx942 or gfx950; empty for both.
ARG GPU_ARCH=""
COPY . /opt/accelbench
WORKDIR /opt/accelbench
RUN bash deploy/docker/install.sh -DACCELBENCH_PJRT=OFF -DACCELBENCH_CUDA=OFF "-DACCELBENCH_HIP_ARCHITECTURES=${GPU_ARCH}" \
    && test -f /usr/local/lib/accelbench/hip.so
WORKDIR /tmp
CMD ["accelbench", "doctor"]
