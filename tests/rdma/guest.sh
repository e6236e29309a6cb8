#!/usr/bin/env bash
# usage: guest.sh BUILD_DIRECTORY [PATTERN...]
#        guest.sh BUILD_DIRECTORY links|fabric [PATTERN]
#        guest.sh BUILD_DIRECTORY check|numa
# Inside the guest: makes a soft-RoCE device and runs conformance cases over it. The two agents are
# in different network namespaces, so that they have only ucx and tcp to choose from.
set -euo pipefail
export PATH=/usr/bin:/usr/sbin:/bin:/sbin
counters=/sys/class/infiniband/rxe0/ports/1/hw_counters

if [ "$1" = --inside ]; then
    build=$2 pairing=$3
    shift 3
    for pattern; do
        "$build/rdma/conformance" "$pairing" "$pattern" 2>&1 | tee -a /dev/shm/log | grep -v '^towline info\|====\|PASSED\|destroying txqp\|^gpudirect'
    done
    over_tcp=$(awk '$1 == "near:" { print $2 + $10 }' /proc/net/dev)
    echo "Bytes on the link that tcp would take: $over_tcp"
    [ "$over_tcp" -lt 1000000 ]
    exit
fi

between_hosts() { # pairing, patterns...
    bash "$(dirname "$0")/../two_hosts.sh" 4 bash "$0" --inside "$build" "$@"
}

# Runs some cases on the libcuda double, and leaves their log in /dev/shm/log.
with_gpus() { # pairing
    : >/dev/shm/log
    LD_LIBRARY_PATH=$build/tests/gpu/cuda13  between_hosts "$1" \
        'a_small*' 'many_*' 'p1_*' 'p2_a_cancelled*' 'p3_no_peer*'
}

build=$1
shift
# Those left out take minutes under emulation, or allow 400 ms for what takes longer there.
[ $# -gt 0 ] || set -- 'a_request_can*' 'an_empty*' 'a_small*' 'many_*' 'a_transfer_fin*' \
    'a_notification_may*' 'random_*_regions' 'partial*' 'old_metadata*' 'one_request*' 'a_restarted*' \
    'p1_*' 'p2_nothing*' 'p2_a_cancelled*' 'a_fence_sp*' 'p3_no_peer*' 'p3_local*' 'p5_*' 'p4_a_dead*'
mkdir -p /dev/shm
mount -t tmpfs shm /dev/shm
ln -s /proc/self/fd /dev/fd
ulimit -l unlimited
ip link set lo up
if [ "$1" = numa ]; then
    "$build/tests/test_numa"
    "$build/tests/test_adoption"
    echo "test-rdma: passed"
    exit
fi
if [ "$1" = links ]; then
    bash "$(dirname "$0")/links.sh" "$build" "${2:-}"
    echo "test-rdma: passed"
    exit
fi
ip link add roce mtu 9000 type dummy
ip address add 10.204.0.1/24 dev roce
ip link set roce up
rdma link add rxe0 type rxe netdev roce
if [ "$1" = fabric ]; then
    bash "$(dirname "$0")/fabric.sh" "$build" "${2:-}"
    echo "test-rdma: passed"
    exit
fi

# Only the wheel is to have a UCX, so a build without its own finds none.
for file in /usr/lib/*/libuc[mpst].so.0; do mount --bind /dev/null "$file"; done
TOW_BIND=127.0.0.1 "$build/tow" info 2>&1 | grep 'UCX cannot be loaded'

export TOW_LOG=info
export UCX_IB_GID_INDEX=1
export UCX_RC_TIMEOUT=100ms UCX_UD_TIMEOUT=5s
export UCX_IB_ROCE_REACHABILITY_MODE=all # the device's interface is in neither namespace
bash "$(dirname "$0")/check.sh" "$build"
if [ "$1" = check ]; then
    echo "test-rdma: passed"
    exit
fi
bash "$(dirname "$0")/slowdowns.sh" "$build"
TOW_BIND=127.0.0.1 "$build/venv/bin/tow" info 2>/dev/null | grep ucx
between_hosts rdma "$@"
TOW_LOG=warn TOW_BIND=127.0.0.1 PYTHONPATH=$(dirname "$0")/../python \
    "$build/venv/bin/python" "$(dirname "$0")/with_nixl.py" "$build/nixl-venv/bin/python"

(cd "$counters" && grep . sent_pkts rcvd_pkts rdma_sends)
grep -q 'by put and get' /dev/shm/log
grep -q 'is loaded from .*/site-packages/towline/lib/' /dev/shm/log
# Left to auto, no agent's UCX has TCP or shared memory.
[ "$(grep -o 'has the transports .*' /dev/shm/log | sort -u)" = 'has the transports rc_verbs,ud_verbs' ]
# This case has only large blocks. UCX prints how often it has used each protocol.
UCX_PROTO_INFO=used between_hosts rdma 'a_small*' >/dev/null
awk -F'|' '/ by ucp_/ { kind = $0 ~ /ucp_put/ ? "puts" : $0 ~ /ucp_get/ ? "gets" : "" }
    kind && $2 > 0 && $3 ~ /^[ 0-9.inf]+$/ { used[kind ($4 ~ /zero-copy/ ? "" : " that copy")] += $2 }
    END { for (kind in used) print used[kind], kind
          exit !(used["puts"] && used["gets"]) || used["puts that copy"] || used["gets that copy"] }' /dev/shm/log

echo "GPU memory that the NIC cannot reach"
with_gpus rdma:gpu:virtual
grep -q 'will stage the GPU region' /dev/shm/log
echo "GPU memory with GPUDirect"
LD_PRELOAD=$build/tests/libgpudirect_double.so with_gpus rdma:gpu:virtual
grep -q 'registered a dmabuf' /dev/shm/log
[ "$(grep -c 'will stage the GPU region' /dev/shm/log)" = 0 ]

# Frames would take a send for every few packets.
[ "$(cat "$counters/sent_pkts")" -gt $((10 * $(cat "$counters/rdma_sends"))) ]

echo "Two devices on each side"
bash "$(dirname "$0")/links.sh" "$build"
echo "test-rdma: passed"
