#!/usr/bin/env bash
# usage: need.sh GROUP...
# Installs the Debian packages of each group that are missing, and says which.
set -euo pipefail

declare -A groups=(
    [build]="gcc g++ libc6-dev make cmake ninja-build libssl-dev libcurl4-openssl-dev libjansson-dev libprotobuf-c-dev protobuf-c-compiler liburing-dev libexpat1-dev libucx-dev libfabric-dev libhwloc-dev libtomlplusplus-dev libxxhash-dev python3 python3-venv"
    [python]="python3 python3-venv"
    [test]="libcmocka-dev iproute2 util-linux binutils etcd-server etcd-client openssl git python3 python3-dev python3-venv"
    [package]="dpkg-dev file pkg-config abigail-tools"
    [cross]="gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user"
    [bench]="fio python3"
    [rdma]="qemu-system-x86 busybox-static kmod"
    [fuzz]="clang libclang-rt-dev iproute2 util-linux"
    [models]="spin"
    [rust]="libclang-dev"
    [lint]="clang-format clang-tidy python3 python3-venv"
)

if ! command -v dpkg-query >/dev/null; then
    for group; do
        echo "This is not Debian, so nothing is installed. You need the like of: ${groups[$group]}"
    done
    exit 0
fi

missing=()
for group; do
    for package in ${groups[$group]}; do
        dpkg-query -W -f '${Status}\n' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
    done
done
[ ${#missing[@]} -gt 0 ] || exit 0

as_root=()
[ "$(id -u)" = 0 ] || as_root=(sudo)
echo "Installing with apt-get${as_root[*]:+, through sudo}: ${missing[*]}"
"${as_root[@]}" apt-get update -qq
# An older release lacks a few, such as toml++. The build leaves out what needs them, and says so.
for i in "${!missing[@]}"; do
    if ! LC_ALL=C apt-cache policy "${missing[i]}" | grep 'Candidate: [0-9]' >/dev/null; then
        echo "This system has no package ${missing[i]}"
        unset 'missing[i]'
    fi
done
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
