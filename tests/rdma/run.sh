#!/usr/bin/env bash
# usage: run.sh BUILD_DIRECTORY [PATTERN...]
# Boots Debian's kernel in QEMU, with no network card and this system's files read-only, and runs
# guest.sh there. The patterns `links` and `fabric` run only the script of that name, which gets the
# next pattern, and `check` only check.sh. With `numa` the guest has two nodes, and runs numa.c and
# the tests of adoption.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

build=$(realpath "$1")
shift
work=$build/rdma
mkdir -p "$work"
if [ ! -d "$work/kernel" ]; then
    package=$(apt-cache depends linux-image-amd64 | awk '/Depends/ { print $2; exit }')
    echo "Unpacking $package into $work"
    (cd "$work" && apt-get download -qq "$package" && dpkg-deb -x "$package"*.deb unpacking)
    rm "$work"/*.deb
    [ -e "$work/unpacking/lib" ] || ln -s usr/lib "$work/unpacking/lib"
    depmod -b "$work/unpacking" "$(ls "$work/unpacking/lib/modules")"
    mv "$work/unpacking" "$work/kernel"
fi
version=$(ls "$work/kernel/lib/modules")

# The suite is linked again, to the wheel's library. The archive gives only the helpers that it uses.
engine=$(echo "$build"/venv/lib/python*/site-packages/towline/lib/libtowline.so.0)
nm -D --defined-only --without-symbol-versions "$engine" | cut -d' ' -f3 >"$work/public"
objcopy --localize-symbols="$work/public" "$build/libtowline_static.a" "$work/helpers.a"
cc -o "$work/conformance" "$build"/tests/CMakeFiles/conformance_cases.dir/conformance/*.o \
    "$build/tests/libtest_support.a" "$engine" -Wl,--gc-sections \
    -Wl,--start-group "$work/helpers.a" "$build"/packaging/aws/*/libaws-*.a -Wl,--end-group \
    -Wl,-rpath,"${engine%/*}" -lcmocka -lcrypto -lm

initrd=$work/initrd
rm -rf "$initrd"
mkdir -p "$initrd"/{bin,host}
cp "$(command -v busybox)" "$initrd/bin/"
modules=$(modprobe -d "$work/kernel" -S "$version" --show-depends -a virtio_pci 9pnet_virtio 9p \
    crc32_generic dummy veth bridge sch_tbf ib_uverbs rdma_ucm rdma_rxe | awk '$1 == "insmod" && !seen[$2]++ { print $2 }')
{
    echo '#!/bin/busybox sh'
    for module in $modules; do
        cp "$module" "$initrd/"
        echo "busybox insmod /${module##*/}"
    done
    echo 'busybox mount -t 9p -o trans=virtio,version=9p2000.L,ro,cache=loose,msize=262144 host /host'
    echo 'busybox mount -t proc proc /host/proc'
    echo 'busybox mount -t sysfs sysfs /host/sys'
    echo 'busybox mount -t devtmpfs dev /host/dev'
    echo "busybox chroot /host /bin/bash $(printf "'%s' " "$(realpath "$(dirname "$0")")/guest.sh" "$build" "$@")"
    echo 'busybox poweroff -f'
} >"$initrd/init"
chmod +x "$initrd/init"
(cd "$initrd" && find . | busybox cpio -o -H newc 2>/dev/null) >"$work/initrd.cpio"

nodes=()
if [ "${1:-}" = numa ]; then
    nodes=(-smp "2,sockets=2")
    for node in 0 1; do
        nodes+=(-object "memory-backend-ram,id=m$node,size=1G" -numa "node,cpus=$node,memdev=m$node")
    done
fi
timeout 1800 qemu-system-x86_64 -accel tcg -cpu max -smp 2 -m 2G "${nodes[@]}" \
    -nic none -display none -monitor none \
    -serial stdio -no-reboot -kernel "$work/kernel/boot/vmlinuz-$version" -initrd "$work/initrd.cpio" \
    -append 'console=ttyS0 quiet panic=-1 mitigations=off' \
    -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap \
    </dev/null | tee "$work/console.log"
grep -q '^test-rdma: passed' "$work/console.log"
