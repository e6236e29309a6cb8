"""One process reads three pages of another's KV cache."""

import multiprocessing
from multiprocessing.connection import Connection

import towline


def prefill(pipe: Connection) -> None:
    with towline.Agent("prefill") as agent:
        cache = towline.zeros((1024, 16, 1024), "float16")
        cache[[200, 17, 99]] = 1
        pipe.send(agent.register(cache).pages().share())
        print(agent.receive())


def decode(pipe: Connection) -> None:
    with towline.Agent("decode") as agent:
        cache = towline.zeros((1024, 16, 1024), "float16")
        ours, theirs = agent.register(cache).pages(), agent.attach(pipe.recv())
        transfer = agent.read(ours[:3], theirs[[200, 17, 99]], notify=b"free them").wait()
        print(f"{int(cache.sum(dtype=float))} values came over {transfer.route}")


if __name__ == "__main__":
    one_end, other_end = multiprocessing.Pipe()
    multiprocessing.Process(target=prefill, args=(one_end,)).start()
    decode(other_end)
