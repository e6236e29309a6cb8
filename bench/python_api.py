"""usage: python_api.py nixl|nixl-spin|mooncake|mooncake-far

Times work through whichever `nixl` or `mooncake.engine` is installed. Like
bench_nixl_api it starts a target, then answers each line of standard input with nanoseconds.
With mooncake-far the target is on the far host, at the other end of link 0 of links.py.
"""

import ctypes
import mmap
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

POOL = 1 << 30
MANY = 100_000
BUFFER = 64 << 10
CLONE_NEWNET = 0x40000000


class Pool:
    """Each word is its own index plus a number for the side."""

    def __init__(self, side: int) -> None:
        self.side = side
        self.words = np.arange(side << 40, (side << 40) + POOL // 8, dtype=np.uint64)
        self.base: int = self.words.ctypes.data

    def check_and_restore(self, count: int, size: int, seed: int) -> bool:
        picks, width = pick(count, size, seed), size // 8
        blocks, within = self.words.reshape(-1, width), np.arange(width)
        ours, theirs = (
            (picks[side] * width + (side << 40))[:, None] + within
            for side in (self.side, 1 - self.side)
        )
        right = bool((blocks[picks[self.side]].view(np.int64) == theirs).all())
        blocks[picks[self.side]] = ours
        return right


def pick(count: int, size: int, seed: int) -> list[Any]:
    """For each side, the numbers of random blocks that do not touch."""
    rng = np.random.default_rng(seed)
    return [2 * rng.choice(POOL // size // 2, count, replace=False) for _ in range(2)]


def rows(base: int, numbers: Any, size: int) -> Any:
    return np.column_stack([base + numbers * size, np.full_like(numbers, size), 0 * numbers])


class Meter:
    """The CPU time of this process and the target, over the last transfer."""

    target_pid = 0
    ns = 0

    @classmethod
    def timed(cls, call: Callable[[], object]) -> float:
        clocks = time.CLOCK_PROCESS_CPUTIME_ID, ~cls.target_pid << 3 | 2  # as clock_getcpuclockid
        before = sum(map(time.clock_gettime_ns, clocks))
        passed = timed(call)
        cls.ns = sum(map(time.clock_gettime_ns, clocks)) - before
        return passed


def timed(call: Callable[[], object]) -> float:
    before = time.perf_counter_ns()
    result = call()  # freed after the clock has stopped
    return (time.perf_counter_ns() - before, result)[0]


class Nixl:
    def __init__(self, pool: Pool, spin: bool) -> None:
        import nixl

        config = nixl.nixl_agent_config(not spin, capture_telemetry=True, backends=[])
        self.agent = nixl.nixl_agent(f"side{pool.side}", config)
        self.agent.create_backend(
            "UCX",
            {"ucx_error_handling_mode": "none"}
            if spin and "posix" in os.environ.get("UCX_TLS", "")
            else {},
        )
        self.agent.register_memory([(pool.base, POOL, 0, "")], "DRAM")
        self.bases = [pool.base]

    def introduce(self) -> Any:
        return self.agent.get_agent_metadata()

    def meet(self, introduction: Any, base: int) -> None:
        self.agent.add_remote_agent(introduction)
        self.bases.append(base)

    def progress(self) -> None:
        for _ in range(1000):
            self.agent.get_new_notifs()

    def finish(self, handle: Any) -> None:
        state = self.agent.transfer(handle)
        while state == "PROC":
            state = self.agent.check_xfer_state(handle)

    def lists(self, picks: list[Any], size: int) -> list[Any]:
        return [
            self.agent.get_xfer_descs(rows(base, numbers, size), "DRAM")
            for base, numbers in zip(self.bases, picks, strict=True)
        ]

    def move(self, op: str, picks: list[Any], size: int) -> float:
        local, remote = self.lists(picks, size)
        handle = self.agent.initialize_xfer(op.upper(), local, remote, "side1")
        return Meter.timed(lambda: self.finish(handle))

    def time_bulk(self, what: str, seed: int) -> float:
        """As vLLM does it: a table of every block, then the indices of a request."""
        agent, rng = self.agent, np.random.default_rng(seed)
        numbers = rng.permutation(MANY) if what == "prepare-shuffled" else np.arange(MANY)
        tables = [rows(base, 2 * numbers, 4096) for base in self.bases]
        here, there = (rng.permutation(MANY).astype(np.int32) for _ in range(2))

        def prepare() -> list[Any]:
            return [
                agent.prep_xfer_dlist(name, agent.get_xfer_descs(table, "DRAM"))
                for name, table in zip(("", "side1"), tables, strict=True)
            ]

        def make(sides: list[Any]) -> Any:
            return sides, agent.make_prepped_xfer("READ", sides[0], here, sides[1], there)

        if what == "make":
            sides = prepare()
            return timed(lambda: make(sides))
        return timed(lambda: make(prepare())) if what == "prepare-and-make" else timed(prepare)

    def time_call(self, what: str) -> float:
        """The median of many calls, on the odd blocks that pick() leaves alone."""
        agent, one = self.agent, np.zeros(1, np.int32)
        local, remote = self.lists([np.array([POOL // 8 - 1])] * 2, 8)
        sides = agent.prep_xfer_dlist("", local), agent.prep_xfer_dlist("side1", remote)
        handle = agent.initialize_xfer("READ", local, remote, "side1")
        self.finish(handle)
        calls: dict[str, Callable[[], object]] = {
            "get_xfer_descs": lambda: agent.get_xfer_descs([(8, 8, 0)], "DRAM"),
            "prep_xfer_dlist": lambda: agent.prep_xfer_dlist("side1", remote),
            "make_prepped_xfer": lambda: agent.make_prepped_xfer(
                "READ", sides[0], one, sides[1], one
            ),
            "initialize_xfer": lambda: agent.initialize_xfer("READ", local, remote, "side1"),
            "transfer-until-done": lambda: self.finish(handle),
            "check_xfer_state": lambda: agent.check_xfer_state(handle),
            "get_xfer_telemetry": lambda: agent.get_xfer_telemetry(handle),
            "get_new_notifs": agent.get_new_notifs,
            "send_notif": lambda: agent.send_notif("side1", b"done"),
        }
        if what == "release_xfer_handle":
            handles = [agent.initialize_xfer("READ", local, remote, "side1") for _ in range(300)]
            calls[what] = lambda: agent.release_xfer_handle(handles.pop())
        return statistics.median(timed(calls[what]) for _ in range(300))

    def size_of_tensors(self, count: int) -> int:
        """What Ray sends with an object of so many tensors, each allocated by itself."""
        sizes = np.random.default_rng(0).integers(1, 1 << 18, count)
        tensors = [np.empty(size, np.uint8) for size in sizes]
        descs = self.agent.register_memory(
            [(t.ctypes.data, t.size, 0, "") for t in tensors], "DRAM"
        )
        sent = self.agent.get_agent_metadata() + self.agent.get_serialized_descs(descs.trim())
        self.agent.deregister_memory(descs)
        return len(sent)

    def time_among_mappings(self, work: str, mappings: int) -> float:
        """As in nixl_calls.c: the mean over 200 buffers, each of which is a mapping of its own."""
        with ExitStack() as stack:
            fd = os.memfd_create("buffers")
            stack.callback(os.close, fd)
            os.ftruncate(fd, mappings * BUFFER)
            addresses = []
            for i in range(mappings // 2):
                buffer = (
                    mmap.mmap(fd, BUFFER, offset=i * BUFFER)
                    if "shared" in work and i % (mappings // 400) == 0
                    else mmap.mmap(-1, BUFFER, mmap.MAP_PRIVATE)
                )
                stack.enter_context(buffer)[0] = 1
                stack.enter_context(mmap.mmap(-1, BUFFER, mmap.MAP_PRIVATE, mmap.PROT_READ))
                addresses.append(np.frombuffer(buffer, np.uint8).ctypes.data)
            times = []
            for address in addresses[:: mappings // 400]:
                before = time.perf_counter_ns()
                descs = self.agent.register_memory([(address, BUFFER, 0, "")], "DRAM")
                between = time.perf_counter_ns()
                self.agent.deregister_memory(descs)
                after = time.perf_counter_ns()
                times.append(after - between if "deregister" in work else between - before)
        return statistics.mean(times)


class Mooncake:
    def __init__(self, pool: Pool, host: str) -> None:
        os.environ["MC_TCP_BIND_ADDRESS"] = self.host = host
        from mooncake.engine import TransferEngine

        self.engine = TransferEngine()
        if self.engine.initialize(host, "P2PHANDSHAKE", "tcp", "") or self.engine.register_memory(
            pool.base, POOL
        ):
            raise SystemExit("Mooncake did not start")
        self.bases = [pool.base]

    def introduce(self) -> Any:
        return f"{self.host}:{self.engine.get_rpc_port()}"

    def meet(self, introduction: Any, base: int) -> None:
        self.peer = introduction
        self.bases.append(base)

    def move(self, op: str, picks: list[Any], size: int) -> float:
        local, remote = (
            (base + numbers * size).tolist()
            for base, numbers in zip(self.bases, picks, strict=True)
        )
        call, sizes = getattr(self.engine, f"batch_transfer_sync_{op}"), [size] * len(local)
        return Meter.timed(lambda: call(self.peer, local, remote, sizes))


def start(kind: str, side: int) -> tuple[Pool, Any]:
    if kind == "nixl-spin":
        os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[side]})
    pool = Pool(side)
    if kind.startswith("nixl"):
        return pool, Nixl(pool, kind == "nixl-spin")
    if kind == "mooncake-far" and side:
        with open(os.environ["TOWLINE_TEST_NETNS"], "rb") as namespace:
            if ctypes.CDLL(None).setns(namespace.fileno(), CLONE_NEWNET):
                raise SystemExit("cannot enter the far host")
    return pool, Mooncake(pool, "127.0.0.1" if kind == "mooncake" else f"10.204.0.{1 + side}")


def serve(kind: str, pipe: Connection) -> None:
    pool, library = start(kind, 1)
    pipe.send((library.introduce(), pool.base))
    while True:
        while kind == "nixl-spin" and not pipe.poll():
            library.progress()
        pipe.send(pool.check_and_restore(*pipe.recv()))


def main(kind: str) -> None:
    pipe, other_end = multiprocessing.Pipe()
    target = multiprocessing.Process(target=serve, args=(kind, other_end), daemon=True)
    target.start()
    Meter.target_pid = target.pid or 0
    pool, library = start(kind, 0)
    library.meet(*pipe.recv())
    for line in sys.stdin:
        work, what, *numbers = line.split()
        if work == "bulk":
            ns = library.time_bulk(what, int(numbers[0]))
        elif "among" in work:
            ns = library.time_among_mappings(work, int(what))
        elif work == "size":
            ns = library.size_of_tensors(int(what))
        elif work == "call":
            ns = library.time_call(what)
        else:
            sample = int(what), int(numbers[0]), int(numbers[1])
            ns = library.move(work, pick(*sample), sample[1])
            if work == "write":
                pipe.send(sample)
            if not (pipe.recv() if work == "write" else pool.check_and_restore(*sample)):
                raise SystemExit("the bytes are wrong")
        print(f"\nns {ns} {Meter.ns}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
