"""usage: mooncake_script.py SEED

Sends two engines a sequence of calls, valid and invalid, that depends on the seed alone, and prints
what each gave as a line of JSON. It steers clear of the differences that are documented.
"""

import ctypes
import json
import os
import random
import sys
import time
import zlib

from mooncake import engine as module
from mooncake.engine import Read, TransferEngine, TransferNotify, Write

REGION, REGIONS = 1 << 16, 6
NOBODY = "127.0.0.1:1"
rng = random.Random(sys.argv[1])


def show(*what):
    print(json.dumps(what))


def rarely():
    return rng.random() < 0.08


class Side:
    def __init__(self):
        self.engine = TransferEngine()
        self.call("send_probe", NOBODY)
        self.call("initialize", "127.0.0.1", "P2PHANDSHAKE", "xgmi", "")
        if rng.randrange(2):
            self.call("initialize", "127.0.0.1:777", "P2PHANDSHAKE", "rdma", "mlx5_8,mlx5_9")
        else:
            self.call("initialize_ext", "127.0.0.1", "P2PHANDSHAKE", "tcp", "", "")
        show("port", 15000 <= self.engine.get_rpc_port() <= 17000)
        self.name = f"127.0.0.1:{self.engine.get_rpc_port()}"
        self.memory = ctypes.create_string_buffer(rng.randbytes(REGION * REGIONS))
        self.base = ctypes.addressof(self.memory)
        self.registered = {0, 1}
        self.call("batch_register_memory", [self.base + REGION, self.base], [REGION] * 2)

    def call(self, name, *args, **keywords):
        try:
            result = getattr(self.engine, name)(*args, **keywords)
        except TypeError:
            result = "TypeError"
        gives_handle = "async" in name or "submit" in name or name.startswith("allocate")
        show(name, bool(result) if gives_handle else str(result))
        return result

    def start_of(self, region):
        return self.base + region * REGION


def register(side, other):
    picks = rng.sample(range(REGIONS), rng.randrange(3))
    starts, sizes = [side.start_of(at) for at in picks], [REGION] * len(picks)
    if rarely():
        starts, sizes = [*starts, side.base + rng.randrange(REGION)], [*sizes, 8]
    if len(starts) == 1:
        code = side.call("register_memory", buffer_addr=starts[0], capacity=sizes[0], location="*")
    else:
        code = side.call("batch_register_memory", tuple(starts), sizes)
    side.registered.update(picks if code == 0 else ())


def unregister(side, other):
    """Regions 0 and 1 stay. Mooncake's initiators never learn that a region has gone."""
    region = rng.randrange(2, REGIONS)
    start = side.start_of(region) + rarely()
    if rng.randrange(2):
        code = side.call("unregister_memory", start)
    else:
        code = side.call("batch_unregister_memory", [start])
    side.registered -= {region} if code == 0 else set()


def misuse(side, other):
    side.call("register_memory", side.base, 0)
    side.call("register_memory", rng.choice([-1, 1.5, "1", 1 << 64, None]), 8)
    side.call("batch_unregister_memory", [])
    side.call("transfer_sync", other.name, side.base, other.base, 8, 1)
    side.call("transfer_sync_read", rng.choice(["", NOBODY]), side.base, other.base, 8)
    side.call("transfer_submit_write", NOBODY, side.base, other.base, 8)
    side.call("batch_transfer_sync_write", other.name, [side.base], [], [8])
    side.call("batch_transfer_async_read", other.name, [side.base], [other.base], [])
    side.call("batch_transfer_sync_read", other.name.encode(), [], [], [], transport_hint="any")
    side.call("get_batch_transfer_status", [])
    side.call("send_probe", rng.choice([other.name, side.name, NOBODY, ""]))
    side.call("warmup_efa_segment", other.name)
    show(side.engine.get_first_buffer_address(other.name) - other.base)
    side.call("get_first_buffer_address", NOBODY)


def ranges(side, other):
    """They do not overlap. Only a lone one may be bad, since Mooncake would move the others."""
    count = rng.randrange(1, 9)
    lengths = [rng.randrange(1, 4000) for _ in range(count)]
    local, remote = (
        [
            one.start_of(rng.choice(sorted(one.registered))) + 4096 * at
            for at in rng.sample(range(16), count)
        ]
        for one in (side, other)
    )
    if rarely():
        places = [other.start_of(rng.randrange(REGIONS)), other.base + REGION - 1, 64]
        return local[:1], [rng.choice(places)], [100]
    return local, remote, lengths


def transfer(side, other):
    lists, op = ranges(side, other), rng.choice([Read, Write])
    verb, one = op.name.lower(), [numbers[0] for numbers in lists]
    notify = TransferNotify(f"name {rng.randrange(9)}", 'a "message" é' * rng.randrange(3))
    if lists[2] == [100]:
        notify = None  # Mooncake would send that of a failed transfer with the next one
    kind = rng.randrange(7)
    if kind == 0:
        side.call(f"transfer_sync_{verb}", other.name, *one)
    elif kind == 1:
        side.call(f"batch_transfer_sync_{verb}", other.name, *lists)
    elif kind == 2:
        side.call("transfer_sync", other.name, *one, op, notify)
    elif kind == 3:
        side.call("batch_transfer_sync", other.name, *lists, opcode=op, notify=notify)
    elif kind == 4:
        side.call(
            "get_batch_transfer_status",
            [side.call(f"batch_transfer_async_{verb}", other.name, *lists)],
        )
    elif kind == 5:
        side.call(
            "get_batch_transfer_status", [side.call("batch_transfer_async", other.name, *lists, op)]
        )
    else:
        batch, deadline = (
            side.call("transfer_submit_write", other.name, *one),
            time.monotonic() + 20,
        )
        while (
            not (status := side.engine.transfer_check_status(batch)) and time.monotonic() < deadline
        ):
            pass
        show("transfer_check_status", status)
    show("notifications", [(one.name, one.msg) for one in other.engine.get_notifies()])
    show("memory", zlib.crc32(side.memory), zlib.crc32(other.memory))


def use_a_managed_buffer(side, other):
    size = rng.choice([1, 100, 70_000])
    buffer = side.call("allocate_managed_buffer", size)
    side.call("write_bytes_to_buffer", buffer, rng.choice([b"\0", "x", bytearray(b"y")]), 1)
    side.call("read_bytes_from_buffer", buffer, rng.randrange(2))
    side.call("transfer_sync_read", other.name, buffer, other.base, min(size, 16))
    side.call("read_bytes_from_buffer", buffer, min(size, 16))
    side.call("free_managed_buffer", buffer, size)


show("towline" in os.path.basename(os.path.dirname(os.path.dirname(module.__file__))))
show([int(Read), Write.value, Write.name, str(Read), Read == 0, TransferNotify().name])
show(TransferEngine.TransferOpcode.Write == module.TransferOpcode.Write == Write)
sides = [Side(), Side()]
steps = [register, register, unregister, misuse, use_a_managed_buffer, *[transfer] * 10]
for _ in range(250):
    rng.choice(steps)(*rng.sample(sides, 2))
sys.stdout.flush()
os._exit(0)
