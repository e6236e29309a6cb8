#!/usr/bin/env bash
# usage: s3_tools.sh DIRECTORY
# Installs the S3 server that the tests start, and rclone, which the benchmark measures against.
set -euo pipefail

packages=(minio-server=2025.01.20.14.49.07 rclone=1.73.3)
[ "$(cat "$1/installed" 2>/dev/null)" != "${packages[*]}" ] || exit 0

if ! command -v micromamba >/dev/null; then
    if [ -x "$1/bin/minio" ]; then
        exit 0
    fi
    echo "The S3 tests need MinIO. Install micromamba, which then fetches ${packages[*]}" >&2
    echo "from conda-forge, or put the programs minio and rclone in $1/bin yourself." >&2
    exit 1
fi
echo "Installing into $1, from conda-forge: ${packages[*]}"
micromamba create --quiet --yes --prefix "$1" --override-channels -c conda-forge "${packages[@]}"
echo "${packages[*]}" >"$1/installed"
