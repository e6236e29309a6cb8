#!/usr/bin/env bash
# Runs the GPU tests and benchmarks on this machine's driver. `make gpu-kit` puts it in one
# directory with all that it runs, which needs no network and can be copied anywhere.
set -uo pipefail
cd "$(dirname "$0")"
export TOW_BIND=127.0.0.1 UCX_NET_DEVICES=lo LD_LIBRARY_PATH=$PWD/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
./tow info
if ! ./tow info | grep -qi '^ *cuda  *on'; then
    echo "There is no GPU here. Copy $PWD to a machine with one, and run run.sh there." >&2
    exit 1
fi

failed=()
check() {
    echo "== $*"
    "$@" >output.txt 2>&1 || { failed+=("$*"); grep -v '^\[ *\(RUN\|OK\) ' output.txt; }
}
check ./test_gpu
for pairing in $(grep '^[a-z]' pairings.txt); do
    if [[ $pairing = s3* && ! -x ${TOW_TEST_MINIO:-} ]]; then
        echo "== $pairing is left out; set TOW_TEST_MINIO to a MinIO server's program to run it"
    elif [[ $pairing = cufile* ]] && ! ./tow info | grep -q '^ *cufile  *on'; then
        echo "== $pairing is left out, since that route is off"
    else
        check ./conformance "$pairing"
    fi
done

echo "== Targets: 0.9 of the baseline for cuda_ipc on 32 KiB blocks, and for tcp"
./tow bench --gpu --route self,cuda_ipc,ring,tcp,file-direct --samples 7 "$@" || failed+=("tow bench")
[ ${#failed[@]} = 0 ] || { printf 'FAILED: %s\n' "${failed[@]}"; exit 1; }
echo "All passed."
