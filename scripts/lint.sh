#!/usr/bin/env bash
# usage: lint.sh BUILD_DIRECTORY
set -euo pipefail
cd "$(dirname "$0")/.."
build=$1
tools=$build/venv/bin

mapfile -t c_files < <(find include src python tests bench examples packaging -name '*.[ch]' -o -name '*.cpp' | sort)
clang-format --dry-run --Werror "${c_files[@]}"
"$tools/python" scripts/check_layers.py "$build"
"$tools/ruff" check
"$tools/ruff" format --check
"$tools/mypy"
# One file per process: clang-tidy 14's analyser keeps pointers to the names of one file's functions,
# and in the next file takes whatever lands there for va_start. A third of its usual budget for each
# function keeps CI within its time.
printf '%s\n' "${c_files[@]}" | grep -v '\.h$' | xargs -P "$(nproc)" -n 1 clang-tidy --quiet -p "$build" \
    --extra-arg={-Xclang,-analyzer-config,-Xclang,max-nodes=75000} 2> >(grep -v 'warnings\? generated' >&2)
echo "clang-format, clang-tidy, ruff and mypy have no complaint."
