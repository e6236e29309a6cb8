#!/usr/bin/env bash
# usage: conda_tools.sh PREFIX FILE PACKAGE...
# Installs servers and libraries that the tests need and Debian lacks. FILE is one that they bring.
set -euo pipefail
prefix=$1 file=$2
shift 2
[ "$(cat "$prefix/installed" 2>/dev/null)" != "$*" ] || exit 0

# Debian 12 does not have it. py-rattler is the conda project's own installer on PyPI.
install_micromamba() {
    bash "$(dirname "$0")/need.sh" python
    echo "Installing into $1: py-rattler, and with it micromamba from conda-forge"
    python3 -m venv "$1/venv"
    "$1/venv/bin/pip" install --quiet --disable-pip-version-check py-rattler==0.30.0
    "$1/venv/bin/python" - "$1/env" <<'END'
import asyncio, sys
from rattler import VirtualPackage, install, solve
found = asyncio.run(solve(["conda-forge"], ["micromamba"], virtual_packages=VirtualPackage.detect()))
asyncio.run(install(found, sys.argv[1], show_progress=False))
END
}

if ! command -v micromamba >/dev/null; then
    [ ! -e "$prefix/$file" ] || exit 0
    mamba=$(dirname "$prefix")/micromamba
    [ -x "$mamba/env/bin/micromamba" ] || install_micromamba "$mamba"
    PATH=$mamba/env/bin:$PATH
fi
echo "Installing into $prefix, from conda-forge: $*"
micromamba create --quiet --yes --prefix "$prefix" --override-channels -c conda-forge "$@"
echo "$*" >"$prefix/installed"
