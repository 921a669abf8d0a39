# docker build -f deploy/docker/cuda.Dockerfile -t accelbench:cuda .
ARG BASE=nvidia/cuda:13.0.2-cudnn-devel-ubuntu24.04
FROM ${BASE}
# One architecture, such as 90a; empty for Ampere, Hopper and Blackwell.
ARG GPU_ARCH=""
COPY . /opt/accelbench
WORKDIR /opt/accelbench
RUN bash deploy/docker/install.sh -DACCELBENCH_PJRT=OFF "-DACCELBENCH_CUDA_ARCHITECTURES=${GPU_ARCH}"
WORKDIR /tmp
CMD ["accelbench", "doctor"]
