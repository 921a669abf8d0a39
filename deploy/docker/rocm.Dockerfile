# docker build -f deploy/docker/rocm.Dockerfile -t accelbench:rocm .
ARG BASE=rocm/dev-ubuntu-24.04:7.0-complete
FROM ${BASE}
ARG GPU_ARCH=gfx942
COPY . /opt/accelbench
WORKDIR /opt/accelbench
RUN bash deploy/docker/install.sh -DACCELBENCH_PJRT=OFF -DACCELBENCH_CUDA=OFF "-DCMAKE_HIP_ARCHITECTURES=${GPU_ARCH}"
WORKDIR /tmp
CMD ["accelbench", "doctor"]
