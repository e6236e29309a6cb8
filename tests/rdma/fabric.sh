#!/usr/bin/env bash
# usage: fabric.sh BUILD_DIRECTORY [PATTERN]
# Inside the guest, once rxe0 is up: the conformance suite of the route fabric on libfabric's provider
# verbs. That finds a device by its address, so both agents stay in the first network namespace.
set -euo pipefail
build=$1 pattern=${2:-*}
export TOW_LOG=warn TOW_BIND=127.0.0.1 TOW_FABRIC_LIB=$build/fabric-tools/lib/libfabric.so.1
export FI_UNIVERSE_SIZE=16 # sizes a queue, whose default is more than soft-RoCE has
export FI_OFI_RXM_MSG_RX_SIZE=128 # under emulation, making 4,096 buffers outlasts short timeouts
sent=/sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts
before=$(<$sent)

TOW_LOG=info TOW_ROUTES=fabric "$build/tow" info 2>&1 | grep 'route fabric has the provider verbs'
"$build/tests/conformance" fabric-verbs "$pattern" 2>&1 | grep --line-buffered -v 'RUN  '
"$build/tests/fabric/test_fabric_cuts" '*frozen*' 2>&1 | grep --line-buffered -v 'RUN  '
echo "Packets that the device has sent: $(($(<$sent) - before))"
[ $(($(<$sent) - before)) -gt 1000 ]
