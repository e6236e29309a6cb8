#!/usr/bin/env bash
# usage: release.sh DIRECTORY
# Builds the last release there, from git's history: its libraries, tests, benchmarks and wheels.
set -euo pipefail
release=8709ef9
directory=$1

if [ "$(cat "$directory/built" 2>/dev/null)" != $release ]; then
    rm -rf "$directory"
    mkdir -p "$directory"
    git -C "$(dirname "$0")/.." archive $release | tar -x -C "$directory"
    env -u MAKEFLAGS make -C "$directory" BUILD=build build-tests wheels
    echo $release >"$directory/built"
fi
