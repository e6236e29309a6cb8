"""usage: tensors.py towline|towline-mappable|nixl|nixl-spin

Times one reader's pull of matrices from two owners that each hold half of their rows. Like
python_api.py it starts the owners, then answers each line of standard input with nanoseconds.
Every time includes the planning, or the making of NIXL's descriptors and requests.
"""

import ctypes
import functools
import importlib
import multiprocessing
import os
import sys
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from python_api import timed

OWNERS, MATRICES, ROWS = 2, 16, 8192
WIDTH = 256  # elements of 2 bytes in a row of the reader's
MANY_OWNERS, MANY_TENSORS = 64, 10_000
CORES = sorted(os.sched_getaffinity(0))


def matrices_of(kind: str, shape: tuple[int, int], dtype: Any = np.uint16) -> Any:
    if kind != "towline-mappable":
        return np.zeros((MATRICES, *shape), dtype)
    import towline

    return towline.zeros((MATRICES, *shape), dtype)


def values(rows: Any, columns: Any) -> Any:
    """No two nearby elements are the same, in a matrix or between them."""
    matrices = np.arange(MATRICES, dtype=np.uint16)[:, None, None]
    return matrices * 4099 + rows.astype(np.uint16)[:, None] * 263 + columns.astype(np.uint16)


class Towline:
    def __init__(self, name: str, kind: str) -> None:
        import towline

        self.towline, self.agent = towline, towline.Agent(name)

    def describe(self, matrices: Any, shard: tuple[tuple[int, int], tuple[int, int]]) -> Any:
        named = {f"layers.{index}.weight": matrix for index, matrix in enumerate(matrices)}
        return self.agent.tensors(named, dict.fromkeys(named, self.towline.Shard(*shard)))

    def offer(self, matrices: Any, owner: int) -> Any:
        rows, width = matrices.shape[1:]
        return self.describe(matrices, ((ROWS, width), (owner * rows, 0))).share()

    def meet(self, offer: Any) -> Any:
        return self.agent.attach(offer)

    def prepare_for(self, matrices: Any, width: int, column: int) -> Any:
        return self.describe(matrices, ((ROWS, width), (0, column)))

    def pull(self, work: str, ours: Any, sources: list[Any]) -> Any:
        return self.agent.pull(ours, sources, cast=work == "cast").wait()


class Nixl:
    def __init__(self, name: str, kind: str) -> None:
        import nixl

        self.name, spins = name, kind == "nixl-spin"
        self.agent = nixl.nixl_agent(name, nixl.nixl_agent_config(not spins, backends=[]))
        on_posix = "posix" in os.environ.get("UCX_TLS", "")
        self.agent.create_backend("UCX", {"ucx_error_handling_mode": "none"} if on_posix else {})

    def register(self, matrices: Any) -> int:
        self.agent.register_memory([(matrices.ctypes.data, matrices.nbytes, 0, "")], "DRAM")
        return int(matrices.ctypes.data)

    def offer(self, matrices: Any, owner: int) -> Any:
        return self.name, self.register(matrices), self.agent.get_agent_metadata()

    def meet(self, offer: Any) -> Any:
        self.agent.add_remote_agent(offer[2])
        return offer[:2]

    def prepare_for(self, matrices: Any, width: int, column: int) -> Any:
        return self.register(matrices), width, column

    def request(self, work: str, peer: str, starts: list[Any], pitches: list[int]) -> Any:
        """From a descriptor for each row, or with "strided" from one for each matrix."""
        agent, rows = self.agent, ROWS // OWNERS
        tables = []
        for start, pitch in zip(starts, pitches, strict=True):
            first = (
                start if work == "strided" else (start[:, None] + pitch * np.arange(rows)).ravel()
            )
            table = np.empty((len(first), 5 if work == "strided" else 3), np.uint64)
            table[:, 0], table[:, 1:] = first, (2 * WIDTH, 0, pitch, rows)[: table.shape[1] - 1]
            tables.append(table)
        if work != "strided":
            local, remote = (agent.get_xfer_descs(table, "DRAM") for table in tables)
            return agent.initialize_xfer("READ", local, remote, peer), None
        sides = [
            agent.prep_xfer_dlist(*side, "DRAM") for side in zip(("", peer), tables, strict=True)
        ]
        every = np.arange(MATRICES * rows, dtype=np.int32)
        return agent.make_prepped_xfer("READ", sides[0], every, sides[1], every), sides

    def pull(self, work: str, ours: Any, sources: list[Any]) -> Any:
        (base, width, column), rows, matrices = ours, ROWS // OWNERS, np.arange(MATRICES)
        requests = []
        for owner, (peer, their_base) in enumerate(sources):
            here = base + 2 * WIDTH * (matrices * ROWS + owner * rows)
            there = their_base + 2 * (matrices * rows * width + column)
            requests.append(self.request(work, peer, [here, there], [2 * WIDTH, 2 * width]))
            self.agent.transfer(requests[-1][0])
        for handle, _ in requests:
            while self.agent.check_xfer_state(handle) == "PROC":
                pass
        return requests


def start(kind: str, name: str, core: int) -> Any:
    if kind == "nixl-spin":
        os.sched_setaffinity(0, {CORES[core]})
    return (Nixl if kind.startswith("nixl") else Towline)(name, kind)


def many_tensors(shape: tuple[int, int], names: range, dtype: Any) -> dict[str, Any]:
    pool = np.zeros((len(names), *shape), dtype)
    return {f"model.layers.{name}.proj.weight": one for name, one in zip(names, pool, strict=True)}


def offer_many(owners: list[Towline], work: str) -> list[bytes]:
    """Each tensor is at one of the owners, or else all have some of its rows."""
    offers = []
    for index, owner in enumerate(owners):
        if work == "plan-whole":
            named = many_tensors((128, 128), range(index, MANY_TENSORS, MANY_OWNERS), np.float16)
            offers.append(owner.agent.tensors(named).share())
            continue
        named = many_tensors((2, 128), range(MANY_TENSORS), np.float16)
        shard = owner.towline.Shard((128, 128), (2 * index, 0))
        offers.append(owner.agent.tensors(named, dict.fromkeys(named, shard)).share())
    return offers


def serve(kind: str, pipe: Connection) -> None:
    owners = [start(kind, f"owner {index}", 1) for index in range(OWNERS)]
    kept: list[Any] = []
    while True:
        while kind == "nixl-spin" and not pipe.poll():
            for owner in owners * 500:
                owner.agent.get_new_notifs()
        work, width = pipe.recv()
        if work.startswith("plan"):
            kept.append([Towline(f"{work} {index}", kind) for index in range(MANY_OWNERS)])
            pipe.send(offer_many(kept[-1], work))
            continue
        offers, rows = [], ROWS // OWNERS
        for index, owner in enumerate(owners):
            kept.append(
                matrices_of(kind, (rows, width), np.float32 if work == "cast" else np.uint16)
            )
            kept[-1][...] = values(np.arange(index * rows, (index + 1) * rows), np.arange(width))
            offers.append(owner.offer(kept[-1], index))
        pipe.send(offers)


class Reader:
    def __init__(self, kind: str, pipe: Connection) -> None:
        self.kind, self.pipe, self.library = kind, pipe, start(kind, "reader", 0)
        self.sources = functools.cache(self._sources)
        self.ours = functools.cache(self._ours)
        self.many = functools.cache(self._many)
        self.plans: list[Any] = []

    def _sources(self, work: str, width: int) -> list[Any]:
        self.pipe.send((work, width))
        return [self.library.meet(offer) for offer in self.pipe.recv()]

    def _ours(self, work: str, width: int, column: int) -> tuple[Any, Any, Any]:
        dtype = importlib.import_module("ml_dtypes").bfloat16 if work == "cast" else np.uint16
        matrices = np.zeros((MATRICES, ROWS, WIDTH), dtype)
        if work == "transposed":
            matrices = matrices.reshape(MATRICES, WIDTH, ROWS).transpose(0, 2, 1)
        expected = values(np.arange(ROWS), np.arange(column, column + WIDTH)).astype(dtype)
        ours = self.library.prepare_for(matrices, width, column)
        return matrices.view(np.uint16), ours, expected.view(np.uint16)

    def _many(self, dtype: Any) -> Any:
        named = many_tensors((128, 64), range(MANY_TENSORS), dtype)
        shard = self.library.towline.Shard((128, 128), (0, 64))
        return self.library.agent.tensors(named, dict.fromkeys(named, shard))

    def pull(self, work: str, workers: int) -> float:
        """With one worker the rows are whole, so each owner's part of a matrix is contiguous."""
        width, own = WIDTH * workers, work if work in ("cast", "transposed") else ""
        sources = self.sources(work if work == "cast" else "", width)
        matrices, ours, expected = self.ours(own, width, width - WIDTH)
        matrices[...] = 0
        ns = timed(lambda: self.library.pull(work, ours, sources))
        if not np.array_equal(matrices, expected):
            raise SystemExit("the bytes are wrong")
        return ns

    def plan(self, work: str) -> float:
        casts = work == "plan-cast"
        sources = self.sources("plan-whole" if work == "plan-whole" else "plan", 0)
        ours, pull = self.many(np.float32 if casts else np.float16), self.library.agent.pull
        if work != "plan-growing":
            self.plans.clear()
            ctypes.CDLL(None).malloc_trim(0)  # so that it faults its pages in, as a first plan does
        ns = timed(lambda: self.plans.append(pull(ours, sources, cast=casts, post=False)))
        if self.plans[-1].progress().bytes != MANY_TENSORS * 128 * 64 * 2:
            raise SystemExit("the plan is wrong")
        return ns


def main(kind: str) -> None:
    pipe, other_end = multiprocessing.Pipe()
    multiprocessing.Process(target=serve, args=(kind, other_end), daemon=True).start()
    reader = Reader(kind, pipe)
    for line in sys.stdin:
        work, workers, *_ = line.split()
        ns = reader.plan(work) if work.startswith("plan") else reader.pull(work, int(workers))
        print(f"\nns {ns} 0", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
