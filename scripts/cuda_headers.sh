#!/usr/bin/env bash
# usage: cuda_headers.sh DIRECTORY
# Puts NVIDIA's headers, which only the tests need, in DIRECTORY/12 and DIRECTORY/13.
set -euo pipefail

declare -A packages=(
    [12]="nvidia-cuda-runtime-cu12==12.9.79 nvidia-cufile-cu12==1.14.1.1"
    [13]="nvidia-cuda-runtime==13.5.76 nvidia-cufile==1.20.1.14"
)
wanted="${packages[12]} ${packages[13]}"
[ "$(cat "$1/installed" 2>/dev/null)" != "$wanted" ] || exit 0

echo "Taking headers into $1, from PyPI: $wanted"
mkdir -p "$1"
scratch=$(mktemp -d "$1/scratch.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
python3 -m venv "$scratch/venv"
for major in "${!packages[@]}"; do
    "$scratch/venv/bin/pip" install --quiet --disable-pip-version-check --no-deps --no-compile \
        --only-binary :all: --target "$scratch/$major" ${packages[$major]}
    mkdir -p "$1/$major"
    cp "$scratch/$major"/nvidia/*/include/{cuda,cufile}.h "$1/$major"
done
echo "$wanted" >"$1/installed"
