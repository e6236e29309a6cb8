#!/usr/bin/env bash
# usage: abi.sh check|record BUILD_DIRECTORY [BASELINE_DIRECTORY]
# Compares both libraries with their baselines, or replaces those. Additions pass the check.
set -euo pipefail
root=$(realpath "$(dirname "$0")/..")
baselines=${3:-$root/tests/abi}

for name in libtowline libnixl_capi; do
    abidw --suppressions "$root/tests/abi/private.suppr" --exported-interfaces-only \
        --no-corpus-path --no-comp-dir-path --no-show-locs --short-locs --no-elf-needed \
        --no-architecture --no-parameter-names --type-id-style hash \
        --out-file "$2/$name.abi" "$2/$name.so"
    if [ "$1" = record ]; then
        cp "$2/$name.abi" "$baselines"
    else
        abidiff --no-added-syms "$baselines/$name.abi" "$2/$name.abi"
    fi
done
