"""usage: capi_script.py LIBRARY SEED

Sends a library a sequence of calls, valid and invalid, that depends on the seed alone, and prints
what each gave as a line of JSON. It steers clear of the differences that are documented.
"""

import ctypes
import json
import os
import random
import struct
import sys
import time
import zlib

from capi_binding import Api

REGION, REGIONS = 1 << 16, 4


class Side:
    def __init__(self, api, name, rng):
        self.name = name
        self.memory = ctypes.create_string_buffer(rng.randbytes(REGION * REGIONS))
        self.base = ctypes.addressof(self.memory)
        self.agent = api.get("create_agent", name, ...)
        self.notifications = api.get("create_notif_map", ...)
        self.registered = set()
        self.known = None  # the other side's regions, if it is loaded


class Script:
    def __init__(self, api, seed):
        self.api, self.rng = api, random.Random(seed)
        self.sides = [Side(api, name, self.rng) for name in (b"a", b"b")]

    def call(self, name, *args):
        status, *words = self.api.out(name, *args)
        print(json.dumps([name, status]))
        return (words or [True]) if status == 0 else None

    def rarely(self):
        return self.rng.random() < 0.08

    def dlist(self, kind, blocks, memory_type=0):
        made = self.api.get(f"create_{kind}_dlist", memory_type, ...)
        for block in blocks:
            getattr(self.api, f"{kind}_dlist_add_desc")(made, *block, *[None, 0] * (kind == "reg"))
        return made

    def region_list(self, side, number):
        return self.dlist("reg", [(side.base + number * REGION, REGION, 0)])

    def open_backends(self):
        for side in self.sides:
            self.call("get_local_md", side.agent, ..., ...)
            self.call("register_mem", side.agent, self.region_list(side, 0), None)
            self.call("get_notifs", side.agent, side.notifications, None)
            self.call("get_plugin_params", side.agent, b"NONE", ..., ...)
            _, params = self.call("get_plugin_params", side.agent, b"UCX", ..., ...)
            self.call("create_backend", side.agent, b"NONE", params, ...)
            (side.backend,) = self.call("create_backend", side.agent, b"UCX", params, ...)
            self.call("create_backend", side.agent, b"UCX", params, ...)

    def register(self, side, other):
        number = self.rng.randrange(REGIONS)
        if number not in side.registered:
            self.call("register_mem", side.agent, self.region_list(side, number), None)
            side.registered.add(number)

    def deregister(self, side, other):
        number = self.rng.randrange(REGIONS)
        if number not in (other.known or ()) and side.registered - {number}:
            self.call("deregister_mem", side.agent, self.region_list(side, number), None)
            side.registered.discard(number)

    def load(self, side, other):
        blob = ctypes.string_at(*self.call("get_local_md", other.agent, ..., ...))
        if self.rarely():
            self.call("load_remote_md", other.agent, blob, len(blob), ...)
            self.call("load_remote_md", side.agent, blob, self.rng.randrange(20), ...)
        (name,) = self.call("load_remote_md", side.agent, blob, len(blob), ...)
        print(json.dumps(["name", ctypes.string_at(name).decode()]))
        side.known = set(other.registered)

    def load_partial(self, side, other):
        number = self.rng.randrange(REGIONS)
        if side.known is None or not other.registered:
            return
        regions = self.region_list(other, number)
        if made := self.call("get_local_partial_md", other.agent, regions, ..., ..., None):
            self.call("load_remote_md", side.agent, *made, ...)
            side.known.add(number)

    def misuse(self, side, other):
        answers, args = self.api.get("create_query_resp_list", ...), self.options(side, None)
        self.call("query_mem", side.agent, self.region_list(side, 0), answers, None)
        self.call("query_mem", side.agent, self.region_list(side, 0), answers, args)
        self.call("send_local_md", side.agent, None)
        self.call("fetch_remote_md", side.agent, other.name, None)
        self.call("invalidate_local_md", side.agent, None)
        self.call("invalidate_remote_md", side.agent, self.rng.choice([side.name, b"nobody"]))
        self.call("register_mem", side.agent, self.dlist("reg", [(0, 8, 3)], 2), None)
        self.call(
            "agent_make_connection", side.agent, self.rng.choice([other.name, b"nobody"]), None
        )

    def edit_list(self, side, other):
        kind = self.rng.choice(["reg", "xfer"])
        made = self.dlist(
            kind, [(i, 1, 0) for i in range(self.rng.randrange(4))], self.rng.randrange(6)
        )
        for _ in range(4):
            edit = self.rng.choice(["rem_desc", "resize", "trim", "clear"])
            args = {"rem_desc": [self.rng.randrange(-1, 4)], "resize": [self.rng.randrange(5)]}
            self.call(f"{kind}_dlist_{edit}", made, *args.get(edit, []))
            asked = ("desc_count", "is_empty", "get_type")
            print(json.dumps([self.api.get(f"{kind}_dlist_{what}", made, ...) for what in asked]))
        self.call(f"destroy_{kind}_dlist", made)

    def options(self, side, message):
        args = self.api.get("create_opt_args", ...)
        self.api.opt_args_add_backend(args, side.backend)
        if message is not None:
            self.api.opt_args_set_notif_msg(args, message, len(message))
            self.api.opt_args_set_has_notif(args, True)
        return args

    def take(self, side, expected):
        deadline = time.monotonic() + 20
        while self.api.get_notifs(side.agent, side.notifications, None) == 0 and expected:
            if (
                self.api.get("notif_map_size", side.notifications, ...)
                or time.monotonic() > deadline
            ):
                break
        for at in range(self.api.get("notif_map_size", side.notifications, ...)):
            sender = self.api.get("notif_map_get_agent_at", side.notifications, at, ...)
            for i in range(
                self.api.get("notif_map_get_notifs_size", side.notifications, sender, ...)
            ):
                data = self.api.get("notif_map_get_notif", side.notifications, sender, i, ..., ...)
                print(json.dumps([ctypes.string_at(sender).hex(), ctypes.string_at(*data).hex()]))
        self.api.notif_map_clear(side.notifications)

    def notify(self, side, other):
        message = self.rng.randbytes(self.rng.randrange(40))
        to = b"nobody" if self.rarely() else other.name
        self.take(other, self.call("gen_notif", side.agent, to, message, len(message), None))

    def blocks(self, side, usable, lengths):
        """Blocks that do not touch, mostly inside one usable region."""
        number = self.rng.choice(sorted(usable) if usable and not self.rarely() else range(REGIONS))
        places = self.rng.sample(range(15), len(lengths))
        start = side.base + number * REGION
        found = [(start + at * 4096 + 1, size, 0) for at, size in zip(places, lengths, strict=True)]
        if self.rarely():
            found[0] = self.rng.choice(
                [(start + REGION - 1, lengths[0] + 1, 0), (start, lengths[0], 1)]
            )
        return found

    def make_request(self, side, other, args):
        lengths = [self.rng.randrange(1, 4000) for _ in range(self.rng.randrange(1, 9))]
        local = self.dlist("xfer", self.blocks(side, side.registered, lengths))
        lengths = self.rng.choice([lengths[::-1], [*lengths, 5]]) if self.rarely() else lengths
        remote = self.dlist("xfer", self.blocks(other, side.known, lengths))
        op, peer = self.rng.randrange(2), b"nobody" if self.rarely() else other.name
        self.call("check_remote_md", side.agent, peer, remote)
        if self.rng.random() < 0.5:
            return self.call("create_xfer_req", side.agent, op, local, remote, peer, ..., args)
        handles = [
            self.call("prep_xfer_dlist", side.agent, name, dlist, ..., None)
            for name, dlist in ((b"", local), (peer, remote))
        ]
        if not all(handles):
            return None
        picks = self.rng.sample(range(len(lengths)), self.rng.randrange(1, len(lengths) + 1))
        theirs = (
            self.rng.choice([picks[1:], [-1, *picks[1:]], [99] * len(picks)])
            if self.rarely()
            else picks
        )
        (here,), (there,) = handles[::-1] if self.rarely() else handles
        sides = [(struct.pack(f"{len(at)}i", *at), len(at)) for at in (picks, theirs)]
        return self.call(
            "make_xfer_req", side.agent, op, here, *sides[0], there, *sides[1], ..., args
        )

    def transfer(self, side, other):
        message = self.rng.choice([None, b"", self.rng.randbytes(9)])
        made = self.make_request(side, other, self.options(side, message))
        if not made:
            return
        request, telemetry = made[0], (ctypes.c_uint64 * 5)()
        self.call("get_xfer_status", side.agent, request)
        self.call("get_xfer_telemetry", side.agent, request, telemetry)
        for _ in range(self.rng.randrange(1, 3)):
            args = None
            if self.rng.random() < 0.3:
                message = self.rng.choice([None, b"again"])
                args = self.options(side, message)
            status = self.api.post_xfer_req(side.agent, request, args)
            while status == 1:
                status = self.api.get_xfer_status(side.agent, request)
            self.call("get_xfer_telemetry", side.agent, request, telemetry)
            self.take(other, message is not None)
            crcs = [zlib.crc32(one.memory) for one in self.sides]
            print(json.dumps(["transfer", status, telemetry[3], telemetry[4], crcs]))
        if self.rarely():
            self.call("invalidate_remote_md", side.agent, other.name)
            self.call("post_xfer_req", side.agent, request, None)
            self.call("estimate_xfer_cost", side.agent, request, None, ..., ..., ...)
            side.known = None
        self.call("destroy_xfer_req", request)
        self.call("release_xfer_req", side.agent, request)
        self.call("release_xfer_req", side.agent, request)
        self.call("destroy_xfer_req", request)

    def run(self):
        self.open_backends()
        steps = [self.register, self.load, self.load_partial, self.notify, self.edit_list] * 2
        steps += [self.deregister, self.misuse, *[self.transfer] * 12]
        for _ in range(400):
            self.rng.choice(steps)(*self.rng.sample(self.sides, 2))


if __name__ == "__main__":
    Script(Api(sys.argv[1]), int(sys.argv[2])).run()
    sys.stdout.flush()
    os._exit(0)
