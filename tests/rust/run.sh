#!/usr/bin/env bash
# usage: run.sh BUILD_DIRECTORY
# Runs the nixl-sys crate's own tests, then the program beside this script, on our libnixl_capi.so.
# They run with etcd in a network namespace of their own, since one sends to a fixed port.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
build=$(cd "$1" && pwd)
work=$build/rust
PATH=$PATH:$HOME/.cargo/bin
export CARGO_TARGET_DIR=$work/target CARGO_PROFILE_DEV_DEBUG=0
suite=(test --manifest-path "$work/nixl-sys/Cargo.toml" --features stub-api)

if [ "${2:-}" != --inside ]; then
    if ! cargo --version | awk '{ split($2, v, "."); exit v[2] < 84 }'; then
        echo "This needs Rust 1.84 or later; see https://rustup.rs" >&2
        exit 1
    fi
    rm -rf "$work/ours" "$work/nixl-sys"
    mkdir -p "$work"
    cp -a "$here" "$work/ours"
    cargo build --quiet --manifest-path "$work/ours/Cargo.toml"
    manifest=$(cargo metadata --format-version 1 --manifest-path "$work/ours/Cargo.toml" |
        grep -o '"manifest_path":"[^"]*/nixl-sys-[^"]*"' | cut -d '"' -f 4)
    cp -a "$(dirname "$manifest")" "$work/nixl-sys"
    cargo "${suite[@]}" --quiet --no-run
    exec bash "$here/../two_hosts.sh" 4 bash "$0" "$build" --inside
fi

data=$(mktemp -d)
etcd --data-dir "$data" --listen-client-urls http://127.0.0.1:2379 \
    --advertise-client-urls http://127.0.0.1:2379 --listen-peer-urls http://127.0.0.1:2380 \
    >"$work/etcd.log" 2>&1 &
trap 'kill $!; wait $! || true; rm -rf "$data"' EXIT
ETCDCTL_API=3 etcdctl --command-timeout 30s --dial-timeout 30s endpoint health

export LD_LIBRARY_PATH=$build TOW_BIND=127.0.0.1 NIXL_ETCD_ENDPOINTS=127.0.0.1:2379
cargo "${suite[@]}" --offline -- --show-output >"$work/suite.log" 2>&1 || { cat "$work/suite.log"; exit 1; }
grep '^test result' "$work/suite.log"
# The crate's tests pass without doing anything when they find no plugin.
if grep -i 'skipping' "$work/suite.log"; then exit 1; fi
"$CARGO_TARGET_DIR/debug/towline-rust-test" "$build/tests/rust_partner"
python3 "$here/check_header.py" "$work/nixl-sys/wrapper.h"
