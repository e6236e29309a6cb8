#!/usr/bin/env bash
# usage: build.sh BUILD_DIRECTORY
# Puts the manylinux_2_28 wheel and that of the drop-in for NIXL in BUILD_DIRECTORY/packages. The
# drop-in for Mooncake cannot talk to Mooncake, so it goes into a folder of its own, to be chosen.
set -euo pipefail
build=$(realpath -m "$1")
cd "$(dirname "$0")/../.."
source packaging/wheel/toolchain.sh "$build"

work=$build/wheel
rm -rf "$work"/{extra,unrepaired} "$build"/packages/{,mooncake/}*.whl
python packaging/wheel/bundle_ucx.py "$libraries" "$work/extra/package"
mkdir "$work/extra/licenses"
for package in "${bundled[@]%=*}"; do
    unpacked=$(python -c 'import json, sys; print(json.load(sys.stdin)["extracted_package_dir"])' \
        <"$libraries/conda-meta/$package"-[0-9]*.json)
    cp -r "$unpacked/info/licenses" "$work/extra/licenses/$package"
done
cp -r "$tools/share/licenses/libstdc++" "$work/extra/licenses/"

CMAKE_ARGS+=" -DTOW_COMPLETE=ON -DTOW_WHEEL_EXTRA=$work/extra"
LDFLAGS="-static-libstdc++ -static-libgcc" SKBUILD_BUILD_DIR=$work/build \
    "${pip[@]}" wheel --no-deps --no-build-isolation --wheel-dir "$work/unrepaired" . ./compat/*
mkdir -p "$build/packages/mooncake"
mv "$work"/unrepaired/towline_nixl-*.whl "$build/packages"
mv "$work"/unrepaired/towline_mooncake-*.whl "$build/packages/mooncake"
# auditwheel adds OpenSSL, liburing, jansson and protobuf-c, and checks glibc's symbol versions.
from_the_host=(libibverbs.so.1 libmlx5.so.1 libefa.so.1 libcuda.so.1 libnvidia-ml.so.1)
LD_LIBRARY_PATH=$libraries/lib auditwheel repair --plat "manylinux_2_28_$(uname -m)" --only-plat \
    "${from_the_host[@]/#/--exclude=}" --wheel-dir "$build/packages" "$work"/unrepaired/towline-*.whl \
    2>"$work/auditwheel.log" || { cat "$work/auditwheel.log" && exit 1; }
ls -sh "$build"/packages/{,mooncake/}*.whl
