#!/usr/bin/env bash
# usage: two_hosts.sh 4|6 COMMAND...
# Runs COMMAND in a new network namespace that is joined to a second one, TOWLINE_TEST_NETNS, by a
# veth pair with only IPv4 or only IPv6. Both vanish with it. TOWLINE_TEST_LINKS=N makes N such pairs.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

if [ "${1:-}" != --inside ]; then
    flags=(--net)
    [ "$(id -u)" = 0 ] || flags+=(--user --map-root-user)
    if ! unshare "${flags[@]}" true; then
        echo "this system does not let us make network namespaces" >&2
        exit 77
    fi
    exec unshare "${flags[@]}" bash "$0" --inside "$@"
fi
family=$2
shift 2

coproc unshare --net bash -c 'echo ready; read -r'
read -r <&"${COPROC[0]}"
far=/proc/$COPROC_PID/ns/net

configure() { # device, link number, host number, then the command that enters its namespace
    local device=$1 link=$2 number=$3
    shift 3
    if [ "$family" = 4 ]; then
        "$@" ip address add "10.203.$link.$number/24" dev "$device"
    else
        "$@" ip address add "fd00:70:77:$link::$number/64" dev "$device" nodad
    fi
    "$@" ip link set lo up
    "$@" ip link set "$device" up
}
for link in $(seq 0 $((${TOWLINE_TEST_LINKS:-1} - 1))); do
    suffix=${link#0}
    ip link add "near$suffix" type veth peer name "far$suffix" netns "$COPROC_PID"
    configure "near$suffix" "$link" 1 env
    configure "far$suffix" "$link" 2 nsenter --net="$far"
done
for _ in $(seq 200); do
    { ip -brief link show type veth && nsenter --net="$far" ip -brief link show type veth; } | grep -v ' UP ' >/dev/null || break
    sleep 0.05
done

TOW_BIND=all TOWLINE_TEST_NETNS=$far "$@"
