#!/usr/bin/env bash
# usage: links.sh BUILD_DIRECTORY [PATTERN]
# Inside the guest: joins four soft-RoCE devices by a bridge, and runs links.c on them. This kernel's
# soft-RoCE works only in the first network namespace, so both agents are there, with two devices each.
set -euo pipefail
build=$1 pattern=${2:-*}

ip link add switch type bridge
ip link set switch up
sysctl -qw net.ipv4.conf.all.accept_local=1 net.ipv4.conf.all.arp_ignore=1 net.ipv6.conf.default.disable_ipv6=1
# The subnets cross, and a route joins them.
for entry in near0=0.1 near1=1.1 far0=1.2 far1=0.2; do
    nic=${entry%=*}
    ip link add "$nic" mtu 9000 type veth peer name "to-$nic" mtu 9000
    ip address add "10.207.${entry#*=}/24" dev "$nic"
    ip link set "to-$nic" master switch up
    ip link set "$nic" up
    ip route append 10.207.0.0/16 dev "$nic"
    rdma link add "rxe_$nic" type rxe netdev "$nic"
done
until [ "$(cat /sys/class/infiniband/rxe_*/ports/1/state | grep -c ACTIVE)" = 4 ]; do sleep 0.1; done

# UCX keeps its own timeouts, so it is Towline that notices each failure.
unset UCX_RC_TIMEOUT UCX_UD_TIMEOUT UCX_IB_ROCE_REACHABILITY_MODE UCX_IB_GID_INDEX
export TOW_LOG=warn TOW_BIND=127.0.0.1 TOW_UCX_LIB=$build/wheel/extra/package/lib
export UCX_TLS=rc_verbs,ud_verbs,cuda_copy UCX_MAX_HCA_PER_GPU=1
LD_LIBRARY_PATH=$build/tests/gpu/cuda13 LD_PRELOAD=$build/tests/libgpudirect_double.so \
    "$build/tests/test_rdma_links" "$pattern" 2>&1 |
    grep --line-buffered -v 'destroying txqp\|^gpudirect'
