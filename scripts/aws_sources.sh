#!/usr/bin/env bash
# usage: aws_sources.sh DIRECTORY
# Puts the sources of aws-c-auth and of the libraries that it needs in DIRECTORY, unless they are there.
# Debian 12 has none of them, and AWS publishes all in the source archive of its Python package awscrt.
set -euo pipefail
version=0.38.0
sha256=4a8423c4a76390c6e5c4f386e3e367dccdcf67d6d1a0bc1c59776bb14cdc2ad9
libraries=(aws-c-{auth,cal,common,compression,http,io,s3,sdkutils})

mkdir -p "$1" && cd "$1"
# Sources with no note of their version are the user's own.
if [ -d aws-c-compression ] && [ "$(cat installed 2>/dev/null || echo $version)" = $version ]; then
    exit 0
fi

echo "Taking ${libraries[*]} into $PWD, from PyPI: awscrt==$version"
scratch=$(mktemp -d "$PWD/scratch.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
unset PYTHONPATH # a wheel's build sets it to hide the installed packages, pip among them
python=python3
if ! $python -m pip --version >/dev/null 2>&1; then
    $python -m venv "$scratch/venv"
    python=$scratch/venv/bin/python
fi
echo "awscrt==$version --hash=sha256:$sha256" >"$scratch/wanted"
"$python" -m pip download --quiet --disable-pip-version-check --no-deps --no-binary awscrt \
    --dest "$scratch" -r "$scratch/wanted"
tar -xzf "$scratch/awscrt-$version.tar.gz" -C "$scratch" --no-same-owner --touch \
    --strip-components=2 "${libraries[@]/#/awscrt-$version/crt/}"
rm -rf "${libraries[@]}"
echo $version >installed
mv "${libraries[@]/#/$scratch/}" .
