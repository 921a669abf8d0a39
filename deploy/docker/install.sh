#!/usr/bin/env bash
# Builds and installs accelbench inside an image, from the source's top folder. Arguments go to CMake.
set -euo pipefail

apt-get update
DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
  make ca-certificates ibverbs-providers openssh-client openssh-server
make install CMAKE_FLAGS="$*"

# For an MPIJob, whose operator mounts a key of its own in each pod and whose pods are new each time.
mkdir -p /run/sshd
echo 'StrictModes no' >/etc/ssh/sshd_config.d/accelbench.conf
printf '%s\n' 'Host *.svc *.svc.*' '  StrictHostKeyChecking no' '  UserKnownHostsFile /dev/null' \
  >/etc/ssh/ssh_config.d/accelbench.conf

rm -rf build /root/.cache /var/lib/apt/lists/*
accelbench run kernel.launch --backend cpu --out "$(mktemp -d)"
