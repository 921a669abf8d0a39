#!/usr/bin/env bash
# Usage: rocm_stand_in.sh FOLDER. On Debian, lays out enough of ROCm to compile and link the hip back
# end. It cannot drive a card. It needs clang-22, lld-22, clang-tools-22, llvm-22,
# libamdhip64-5 and micromamba.
set -euo pipefail

rocm=$(realpath -m "$1")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
tree=$scratch/rocm
mkdir -p "$scratch"/{lists/partial,archives/partial,none} "$tree"/{bin,lib,llvm/bin}
touch "$scratch/status"

# Debian 13 has the headers, and as a stable release keeps their versions. They are unpacked through
# a private apt state, from the mirror that this system uses.
release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
# shellcheck disable=SC2016
mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' "Release: $release" | sed -n 1p)
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >"$scratch/sources.list"
apt=(apt-get -qq -o Dir::Etc::SourceList="$scratch/sources.list" -o Dir::Etc::SourceParts="$scratch/none"
  -o Dir::State::Lists="$scratch/lists" -o Dir::State::Status="$scratch/status" -o Dir::Cache="$scratch"
  -o APT::Sandbox::User="$(id -un)")
"${apt[@]}" update
(cd "$scratch" && "${apt[@]}" download libamdhip64-dev librocblas-dev libamd-smi-dev librccl-dev librccl1)
for package in "$scratch"/*.deb; do dpkg-deb --extract "$package" "$scratch/unpacked"; done
mv "$scratch/unpacked/usr/include" "$tree"
mv "$scratch"/unpacked/usr/lib/*/librccl.so* "$tree/lib"
# These headers expect a macro that clang has since dropped.
sed -i '1i #define __AMDGCN_WAVEFRONT_SIZE 64' "$tree/include/hip/hip_common.h"
printf 'HIP_VERSION_MAJOR=5\nHIP_VERSION_MINOR=7\nHIP_VERSION_PATCH=0\n' >"$tree/bin/.hipVersion"

# Debian's device libraries are too old for gfx950.
micromamba create --quiet --yes --no-deps --prefix "$scratch/conda" --channel conda-forge rocm-device-libs=6.4.3
cp -rL "$scratch/conda/lib/amdgcn" "$tree"

ln -s "$(dpkg -L libamdhip64-5 | grep '/libamdhip64\.so\.5$')" "$tree/lib/libamdhip64.so"
for program in clang++ llvm-objdump llvm-readelf; do
  ln -s "/usr/lib/llvm-22/bin/$program" "$tree/llvm/bin/$program"
done
mkdir -p "$(dirname "$rocm")"
mv -T "$tree" "$rocm"
