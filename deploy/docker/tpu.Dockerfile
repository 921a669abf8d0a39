# docker build -f deploy/docker/tpu.Dockerfile -t accelbench:tpu .
ARG BASE=python:3.12-slim-bookworm
FROM ${BASE}
ARG LIBTPU=libtpu
RUN pip install --no-cache-dir "${LIBTPU}"
COPY . /opt/accelbench
WORKDIR /opt/accelbench
RUN bash deploy/docker/install.sh -DACCELBENCH_CUDA=OFF && test -f /usr/local/lib/accelbench/pjrt.so
WORKDIR /tmp
CMD ["accelbench", "doctor"]
