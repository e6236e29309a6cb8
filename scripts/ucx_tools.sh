#!/usr/bin/env bash
# usage: ucx_tools.sh DIRECTORY
# Installs a current UCX, which the tests use beside the system's.
set -euo pipefail

package=ucx=1.22.0
[ "$(cat "$1/installed" 2>/dev/null)" != "$package" ] || exit 0

if ! command -v micromamba >/dev/null; then
    if [ -e "$1/lib/libucp.so.0" ]; then
        exit 0
    fi
    echo "The tests need a current UCX. Install micromamba, which then fetches $package from" >&2
    echo "conda-forge, or install UCX with the prefix $1 yourself." >&2
    exit 1
fi
echo "Installing into $1, from conda-forge: $package"
micromamba create --quiet --yes --prefix "$1" --override-channels -c conda-forge "$package"
echo "$package" >"$1/installed"
