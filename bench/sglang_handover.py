"""usage: sglang_handover.py

Times the hand-over of a KV cache through SGLang's Mooncake backend, on whichever `mooncake.engine`
is installed. It is the prefill rank, and starts a decode rank. Like python_api.py it answers each
line of standard input, "write BLOCKS SIZE SEED", with nanoseconds. A block is one page of one
layer's keys or values, and each size takes a run of its own.
"""

import multiprocessing
import socket
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from python_api import POOL, Meter, Pool

sys.path.append(str(Path(__file__).parent.parent / "tests/callers"))
from sglang.srt.disaggregation.base.conn import KVPoll
from sglang_ranks import manager, part

PARTS = 64  # the keys and the values of 32 layers


def until(condition: Callable[[], object]) -> None:
    while not condition():
        time.sleep(0.0002)


def ends(side: Any) -> bool:
    if (state := side.poll()) == KVPoll.Failed:
        raise SystemExit("the hand-over has failed")
    return bool(state == KVPoll.Success)


def cache_in(pool: Pool, size: int) -> list[Any]:
    return [*pool.words.reshape(PARTS, -1, size // 8), np.zeros((1, 64), np.uint64)]


def pick(count: int, size: int, seed: int) -> list[Any]:
    """For each rank, the numbers of random pages that do not touch."""
    rng, pages = np.random.default_rng(seed), POOL // PARTS // size
    return [2 * rng.choice(pages // 2, count // PARTS, replace=False).astype("int32") for _ in "ab"]


def decode(port: int, size: int, pipe: Connection) -> None:
    cache, address = cache_in(Pool(1), size), f"127.0.0.1:{port}"
    rank = manager("Mooncake", "decode", port, cache)
    until(lambda: rank.try_ensure_parallel_info(address))
    while True:
        room, sent, wanted = pipe.recv()
        receiver = part("Mooncake", "Receiver")(rank, address, room)
        receiver.init(0)
        receiver.send_metadata(wanted, aux_index=0)
        pipe.recv()  # the clock has stopped
        until(lambda one=receiver: ends(one))  # type: ignore[misc]
        right, width = True, size // 8
        for number, pages in enumerate(cache[:PARTS]):
            first = number * pages.size + np.arange(width)
            right &= bool((pages[wanted] == first + sent[:, None].astype(int) * width).all())
            pages[wanted] = 0
        pipe.send(right)


def main() -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    pipe, other_end = multiprocessing.Pipe()
    rank = server = None
    for room, line in enumerate(sys.stdin, 1):
        count, size, seed = map(int, line.split()[1:])
        if not server:
            spawn = multiprocessing.get_context("spawn")
            other = spawn.Process(target=decode, args=(port, size, other_end), daemon=True)
            other.start()
            Meter.target_pid = other.pid or 0
            server = part("Mooncake", "BootstrapServer")("127.0.0.1", port)
            cache = cache_in(Pool(0), size)
            rank = manager("Mooncake", "prefill", port, cache)
        sent, wanted = pick(count, size, seed)
        ns = hand_over(
            part("Mooncake", "Sender")(rank, f"127.0.0.1:{port}", room), pipe, (room, sent, wanted)
        )
        print(f"\nns {ns} {Meter.ns}", flush=True)


def hand_over(sender: Any, pipe: Connection, order: tuple[int, Any, Any]) -> float:
    pipe.send(order)
    until(lambda: sender.poll() == KVPoll.WaitingForInput)
    sender.init(len(order[1]), 0)

    def send() -> None:
        sender.send(order[1])
        until(lambda: ends(sender))

    ns = Meter.timed(send)
    pipe.send(None)
    if not pipe.recv():
        raise SystemExit("the bytes are wrong")
    return ns


if __name__ == "__main__":
    main()
