#!/usr/bin/env bash
# usage: cross.sh DIRECTORY
# Builds for aarch64 and runs the tests of the copy kernels and the checksum under qemu-user. The
# libraries are unpacked into DIRECTORY, so the system gets no second architecture.
set -euo pipefail
source=$(realpath "$(dirname "$0")/..")
mkdir -p "$1" && cd "$1"
export TOWLINE_SYSROOT=$PWD/sysroot

packages=(libssl-dev libssl3 libcurl4-openssl-dev libjansson-dev libjansson4 liburing-dev
    liburing2 libexpat1-dev libucx-dev libfabric-dev libhwloc-dev libxxhash-dev libcmocka-dev
    libcmocka0 libprotobuf-c-dev libprotobuf-c1)
if [ "$(cat sysroot/installed 2>/dev/null)" != "${packages[*]}" ]; then
    rm -rf sysroot apt/*.deb
    echo "Unpacking into $TOWLINE_SYSROOT, for arm64: ${packages[*]}"
    mkdir -p apt/lists/partial && touch apt/status
    apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o "Dir::Cache=$PWD/apt"
        -o "Dir::State::lists=$PWD/apt/lists" -o "Dir::State::status=$PWD/apt/status"
        -o "APT::Sandbox::User=$(id -un)")
    "${apt[@]}" update
    (cd apt && "${apt[@]}" download "${packages[@]}")
    for package in apt/*.deb; do dpkg-deb -x "$package" unpacked; done
    echo "${packages[*]}" >unpacked/installed
    mv unpacked sysroot
fi

cmake -S "$source" -B . -G Ninja --log-level=WARNING -DTOW_WERROR=ON \
    --toolchain "$source/packaging/aarch64.cmake"
cmake --build .
libraries=$TOWLINE_SYSROOT/usr/lib/aarch64-linux-gnu
aarch64-linux-gnu-gcc -O2 -D_GNU_SOURCE -I"$source/include" -I"$source/src" -I"$source/tests" -I"$TOWLINE_SYSROOT/usr/include" \
    "$source/tests/unit/copy.c" libtowline_static.a -L"$libraries" -lcmocka -o test_copy
qemu-aarch64 -L /usr/aarch64-linux-gnu -E "LD_LIBRARY_PATH=$libraries" ./test_copy
qemu-aarch64 -L /usr/aarch64-linux-gnu -E "LD_LIBRARY_PATH=$libraries" \
    -E TOW_BIND=127.0.0.1 ./tow info | grep NEON
