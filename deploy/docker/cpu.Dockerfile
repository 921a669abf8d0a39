# docker build -f deploy/docker/cpu.Dockerfile -t accelbench:cpu .
ARG BASE=debian:12
FROM ${BASE}
COPY . /opt/accelbench
WORKDIR /opt/accelbench
RUN bash deploy/docker/install.sh -DACCELBENCH_PJRT=OFF -DACCELBENCH_CUDA=OFF
WORKDIR /tmp
CMD ["accelbench", "doctor"]
