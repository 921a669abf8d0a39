#!/usr/bin/env bash
# Usage: lint.sh lint|format. `make lint` and `make format` set up what this needs, then call it.
set -euo pipefail
cd "$(dirname "$0")/.."

linters=build/linters/bin
mapfile -t sources < <(find src tests -regex '.*\.\(cpp\|hpp\|cu\|cuh\)' | sort)

if [[ ${1:-lint} == format ]]; then
  clang-format-19 -i "${sources[@]}"
  $linters/ruff format --quiet
  exit
fi

clang-format-19 --dry-run --Werror "${sources[@]}"
shellcheck .ci/run tools/*.sh tools/testbeds/*.sh deploy/*/*.sh deploy/completion/*.bash deploy/slurm/*.sbatch
$linters/ruff format --check --quiet
$linters/ruff check --quiet
$linters/mypy
$linters/python tools/check_layers.py
$linters/python tools/tidy.py build
