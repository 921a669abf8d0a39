#!/usr/bin/env bash
# Fuzzes the parsers with libFuzzer under ASan and UBSan, one to a core, at the lowest priority.
# Usage: fuzz.sh [CPU-SECONDS [TARGET...]]; by default 600 for each of tests/parsers/targets.cpp.
# It needs what `tools/setup.sh fuzz` installs. Corpora, logs and findings stay in build-fuzz/.
set -euo pipefail
cd "$(dirname "$0")/.."

seconds=${1:-600}
targets=("${@:2}")
build="build-fuzz"
fuzzer=$build/bin/accelbench-fuzz

cmake -S . -B $build -G Ninja -DCMAKE_CXX_COMPILER="${CXX:-clang++-19}" -DACCELBENCH_FUZZ=ON \
  -DACCELBENCH_CUDA=OFF >/dev/null
cmake --build $build --target accelbench-fuzz
((${#targets[@]})) || mapfile -t targets < <($fuzzer)

# libFuzzer's own limit is on the wall clock. The kernel ends it at this one, with SIGXCPU.
fuzz() {
  FUZZ_TARGET=$1 FUZZ_CORPUS=$2/corpus prlimit --core=0 --cpu="$seconds": nice -n 19 $fuzzer \
    "$2/corpus" -max_len=4096 -timeout=300 -artifact_prefix="$2/" >"$2/log" 2>&1
}

# Recording where each block was allocated takes most of the time. Run a finding again to see it.
export ASAN_OPTIONS=malloc_context_size=0:quarantine_size_mb=32

fuzz_and_report() {
  local folder=$build/fuzzing/$1 code=0 verdict="nothing found" used inputs TIMEFORMAT='%U %S'
  mkdir -p "$folder/corpus"
  { time fuzz "$1" "$folder" || code=$?; } 2>"$folder/time"
  ((code == 128 + $(kill -l XCPU))) || verdict="stopped: see $folder/log"
  used=$(awk 'END { printf "%.0f", $1 + $2 }' "$folder/time")
  inputs=$(grep -oE '^#[0-9]+' "$folder/log" | tail -n 1 | tr -d '#' || true)
  echo "$1: $used CPU-seconds, at least ${inputs:-0} inputs, $verdict"
  [[ $verdict == "nothing found" ]]
}

export build fuzzer seconds
export -f fuzz fuzz_and_report
printf '%s\n' "${targets[@]}" | xargs -P "$(nproc)" -I TARGET bash -c 'fuzz_and_report TARGET'
