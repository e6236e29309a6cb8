"""Python processes on hosts of their own, each with a shaped link to one switch.

A host is a network namespace, and the switch a bridge in another.
"""

import sys
from contextlib import ExitStack

from other_process import Other
from two_hosts import PRIVATE, entering, near_host

RUN = "import subprocess; subprocess.run(['sh', '-ec', commands], check=True)"
PATH = "PATH=$PATH:/usr/sbin:/sbin"


def run(process, *commands):
    process(RUN, commands="\n".join((PATH, *commands)))


def shaping(device, megabits):
    """The bucket holds 4 ms, which is a tick of the kernel's clock."""
    burst = max(megabits * 500, 32 << 10)
    return f"tc qdisc replace dev {device} root tbf rate {megabits}mbit burst {burst} latency 50ms"


class Star(ExitStack):
    def __init__(self):
        super().__init__()
        self.count = 0
        self.switch = self.enter_context(Other(sys.executable, near_host(1)))
        self.network = f"/proc/{self.switch('__import__(name).getpid()', name='os')}/ns/net"
        run(self.switch, "ip link add name switch type bridge", "ip link set switch up")

    def host(self, megabits):
        """Starts a host whose link has this rate in each direction."""
        self.count += 1
        port = f"port{self.count}"
        prefix = [*entering(self.network), *PRIVATE, "unshare", "--net"]
        host = self.enter_context(Other(sys.executable, prefix))
        pid = host("__import__('os').getpid()")
        run(
            self.switch,
            f"ip link add name {port} type veth peer name eth0 netns {pid}",
            f"ip link set {port} master switch up",
            shaping(port, megabits),
        )
        run(
            host,
            f"ip address add 10.204.0.{self.count}/24 dev eth0",
            "ip link set lo up",
            "ip link set eth0 up",
            shaping("eth0", megabits),
            "until ip link show eth0 | grep -q 'state UP'; do sleep 0.01; done",
        )
        return host


def wire_bytes(host):
    """That have crossed the host's link in either direction, headers included."""
    line = next(one for one in host("open('/proc/net/dev').readlines()") if "eth0" in one)
    numbers = line.split(":")[1].split()
    return int(numbers[0]) + int(numbers[8])
