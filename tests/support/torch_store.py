"""Hosts torch's TCPStore for a test. It binds every interface, so run it in a private network.

Each line of input is an expression, and its value comes back as a line of output."""

import sys
from datetime import timedelta

from torch.distributed import TCPStore

store = None


def stop():
    global store
    store = None


def start(libuv=True):
    """Replaces the store with an empty one, at torch's usual port."""
    global store
    stop()
    store = TCPStore(
        "127.0.0.1", 29500, None, True, timedelta(seconds=60), False, use_libuv=bool(libuv)
    )


def key(agent, label="metadata"):
    return f"nixl/agents/{label}/{agent}/NULL_AGENT"


def has(agent, label="metadata"):
    return store.check([key(agent, label)])


def get(agent, label="metadata"):
    return store.get(key(agent, label))


def put(agent, value, label="metadata"):
    store.set(key(agent, label), value)
    assert has(agent, label)  # set() does not wait for the store, but this does


if __name__ == "__main__":
    for line in sys.stdin:
        print(eval(line), flush=True)
