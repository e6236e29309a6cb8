#!/usr/bin/env bash
# usage: run.sh WORK_DIRECTORY
# Searches each model in full, and then once with each bug that it has a switch for.
set -euo pipefail
models=$(realpath "$(dirname "$0")")
mkdir -p "$1" && cd "$1"

search() { # model, then its flags
    cp "$models/$1" .
    spin "${@:2}" -a "$1" >/dev/null
    cc -w -O0 -DSAFETY -o pan pan.c
    ./pan -m100000 >report || true
    ! grep -q 'too small\|out of memory' report
}

for model in $(basename -a "$models"/*.pml); do
    search "$model"
    if ! grep -q 'errors: 0' report; then
        cat report
        exit 1
    fi
    echo "$model holds in all $(awk '/states, stored/ { print $1 }' report) states"
    for bug in $(grep -oE 'BUG_[A-Z_]+' "$model" | sort -u); do
        search "$model" "-D$bug"
        if ! grep -E '^pan:1: (assertion violated|invalid end state)' report | sed "s/^pan:1/  $bug/"; then
            echo "$model does not find $bug"
            exit 1
        fi
    done
done
