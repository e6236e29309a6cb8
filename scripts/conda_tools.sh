#!/usr/bin/env bash
# usage: conda_tools.sh PREFIX FILE PACKAGE...
# Installs servers and libraries that the tests need and Debian lacks. FILE is one that they bring.
set -euo pipefail
prefix=$1 file=$2
shift 2
[ "$(cat "$prefix/installed" 2>/dev/null)" != "$*" ] || exit 0

if ! command -v micromamba >/dev/null; then
    [ ! -e "$prefix/$file" ] || exit 0
    echo "The tests need $*. Install micromamba, which then fetches that from conda-forge," >&2
    echo "or install it yourself so that $prefix/$file exists." >&2
    exit 1
fi
echo "Installing into $prefix, from conda-forge: $*"
micromamba create --quiet --yes --prefix "$prefix" --override-channels -c conda-forge "$@"
echo "$*" >"$prefix/installed"
