#!/usr/bin/env bash
# Usage: hip_on_nvidia.sh PREFIX. Installs an accelbench whose hip back end runs on an H100 or H200,
# through HIP's NVIDIA platform. That runs its host code and the portable kernels, but none of AMD's
# libraries or instructions. It needs Debian, micromamba and a CUDA toolkit.
set -euo pipefail
prefix=$(realpath -m "${1:?usage: hip_on_nvidia.sh PREFIX}")
cd "$(dirname "$0")/.."

toolkit=$PWD/build/cuda-12
tools/setup.sh test
if [[ ! -x $toolkit/bin/nvcc ]]; then
  micromamba create --quiet --yes --prefix "$toolkit" --channel conda-forge \
    cuda-version=12.9 cuda-nvcc-tools cuda-nvcc-dev_linux-64 cuda-nvvm-impl cuda-cudart-static_linux-64 \
    cuda-driver-dev_linux-64 cuda-profiler-api
fi

cmake --preset release -B build/hip-on-nvidia -DBUILD_TESTING=OFF -DACCELBENCH_CUDA=OFF -DACCELBENCH_PJRT=OFF \
  -DACCELBENCH_HIP_PLATFORM=nvidia -DACCELBENCH_ROCM="$PWD/build/rocm" -DACCELBENCH_HIP_CUDA="$toolkit"
cmake --build build/hip-on-nvidia --target all accelbench-conformance
cmake --install build/hip-on-nvidia --strip --prefix "$prefix"
echo "Try: $prefix/bin/accelbench-conformance hip"
