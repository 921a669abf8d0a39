#!/usr/bin/env bash
# Usage: rocm_stand_in.sh FOLDER. On Debian, lays out enough of ROCm to compile and link the hip back
# end. It cannot drive a card. It needs clang-22, lld-22, clang-tools-22, llvm-22,
# libamdhip64-5 and micromamba. It replaces a stand-in that another version of this script made.
set -euo pipefail

rocm=$(realpath -m "$1")
recipe=$(sha256sum <"$0")
if [[ -f $rocm/recipe && $(<"$rocm/recipe") == "$recipe" ]]; then exit; fi
if [[ -e $rocm && $(readlink "$rocm/llvm/bin/clang++") != /usr/lib/llvm-*/bin/clang++ ]]; then
  echo "$rocm exists, and is not a stand-in" >&2
  exit 2
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
tree=$scratch/rocm
mkdir -p "$scratch"/{lists/partial,archives/partial,none} "$tree"/{bin,lib,llvm/bin,hipblaslt}
touch "$scratch/status"

# The packages are unpacked through a private apt state, from the mirror that this system uses.
release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
# shellcheck disable=SC2016
mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' "Release: $release" | sed -n 1p)
for suite in trixie sid; do
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main"
done >"$scratch/sources.list"
apt=(apt-get -qq -o Dir::Etc::SourceList="$scratch/sources.list" -o Dir::Etc::SourceParts="$scratch/none"
  -o Dir::State::Lists="$scratch/lists" -o Dir::State::Status="$scratch/status" -o Dir::Cache="$scratch"
  -o APT::Sandbox::User="$(id -un)")
"${apt[@]}" update

# Usage: unpack FOLDER PACKAGE... The files get today's date, so that a build sees them as new.
unpack() (
  mkdir "$scratch/$1"
  cd "$scratch/$1"
  "${apt[@]}" download "${@:2}"
  for package in *.deb; do dpkg-deb --fsys-tarfile "$package" | tar --extract --touch; done
)

# Debian 13 keeps its versions, and its HIP has the NVIDIA platform, which later ones lack.
# sid drops old versions, so none of its is pinned.
unpack base {libamdhip64-dev,librocblas-dev,librccl-dev,librccl1}/trixie libamd-smi-dev/sid
mv "$scratch/base/usr/include" "$tree"
mv "$scratch"/base/usr/lib/*/librccl.so* "$tree/lib"
unpack later {libhipblaslt-dev,libhipblas-common-dev,libamdhip64-dev}/sid
mv "$scratch/later/usr/include" "$tree/hipblaslt"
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
echo "$recipe" >"$tree/recipe"
mkdir -p "$(dirname "$rocm")"
rm -rf "$rocm"
mv -T "$tree" "$rocm"
