"""Hands one request's pages of a KV cache from prefill to decode, layer by layer, between unequal
tensor-parallel sizes: from 2 ranks to 1, and from 1 to 2. Needs NumPy.
"""

import multiprocessing
import sys
from typing import Any

import numpy as np

import towline

LAYERS, TOKENS, HEADS, HEAD = 4, 16, 8, 128  # of a page; its shape is (2, TOKENS, HEADS, HEAD)
PREFILL_PAGES, DECODE_PAGES = 64, 256  # the two caches need not be of one size
THEIRS, OURS = [5, 6, 7, 40, 2], [200, 201, 17, 18, 99]  # where the request is, and is to be


def describe(agent: towline.Agent, cache: Any, rank: int, ranks: int) -> towline.Tensors:
    """Each rank has some of the heads, which are dimension 3 of a layer."""
    layers = {f"layers.{index}": layer for index, layer in enumerate(cache)}
    shard = towline.Shard.along(cache[0].shape, 3, rank, ranks)
    return agent.tensors(layers, dict.fromkeys(layers, shard))


def prefilled(rank: int, ranks: int) -> Any:
    """One rank's part of what prefill has computed."""
    whole = np.random.default_rng(0).random((LAYERS, 2, PREFILL_PAGES, TOKENS, HEADS, HEAD))
    return np.split(whole, ranks, axis=4)[rank].astype(np.float16)


def prefill(rank: int, ranks: int, mailboxes: list[Any]) -> None:
    with towline.Agent(f"prefill {rank}") as agent:
        blob = describe(agent, prefilled(rank, ranks), rank, ranks).share()
        for mailbox in mailboxes:
            mailbox.put(blob)
        for _ in mailboxes:
            agent.receive(60)  # after that, the request's pages may be used again


def decode(rank: int, ranks: int, mailbox: Any, prefill_ranks: int) -> None:
    cache = np.zeros((LAYERS, 2, DECODE_PAGES, TOKENS, HEADS // ranks, HEAD), np.float16)
    expected = cache.copy()
    expected[:, :, OURS] = prefilled(rank, ranks)[:, :, THEIRS]
    with towline.Agent(f"decode {rank}") as agent:
        ours = describe(agent, cache, rank, ranks)
        sources = [agent.attach(mailbox.get(timeout=60)) for _ in range(prefill_ranks)]

        transfer = agent.pull(ours, sources, pages=towline.Pages(1, OURS, THEIRS), notify="done")
        for index in range(LAYERS):
            transfer.arrival(f"layers.{index}").wait()  # this layer's attention could start now
            if not np.array_equal(cache[index], expected[index]):
                sys.exit(f"Layer {index} is wrong.")
        size = transfer.wait().progress().bytes
    print(f"TP {prefill_ranks} to {ranks}: decode rank {rank} has its {size} bytes.", flush=True)


def hand_over(prefill_ranks: int, decode_ranks: int) -> bool:
    mailboxes: list[Any] = [multiprocessing.Queue() for _ in range(decode_ranks)]
    processes = [
        multiprocessing.Process(target=prefill, args=(rank, prefill_ranks, mailboxes))
        for rank in range(prefill_ranks)
    ] + [
        multiprocessing.Process(target=decode, args=(rank, decode_ranks, mailbox, prefill_ranks))
        for rank, mailbox in enumerate(mailboxes)
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return not any(process.exitcode for process in processes)


if __name__ == "__main__":
    sys.exit(not (hand_over(2, 1) and hand_over(1, 2)))
