"""Sleeping until an agent has news, in a way that signals and asyncio can interrupt."""

import asyncio
import contextlib
import math
import os
import select
import threading
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from towline import _core
from towline.errors import ClosedError

T = TypeVar("T")

# A wait starts in C, where it helps with the work but is deaf to Ctrl-C.
IN_C_MS = 50
LINGER_S = 1.0


class Deadline:
    def __init__(self, timeout: float | None) -> None:
        self._timeout = timeout
        self._end = math.inf if timeout is None else time.monotonic() + timeout

    def left(self) -> float:
        return min(max(self._end - time.monotonic(), 0), threading.TIMEOUT_MAX)

    def slice_ms(self) -> int:
        return min(math.ceil(self.left() * 1000), IN_C_MS)

    def check(self, what: str) -> None:
        if not self.left():
            raise TimeoutError(f"{what} within {self._timeout} s")


class ProcessLock:
    """A lock of an agent's. In the child of a fork, where its holder may be gone, it raises."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pid = os.getpid()

    def __enter__(self) -> None:
        if os.getpid() != self._pid:
            raise ClosedError("the agent belongs to the parent process")
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


class Bell:
    """Shares an agent's descriptor among any number of threads and event loops.

    Its thread runs only while someone sleeps, and for a moment after.
    """

    def __init__(self, agent: _core.Handle) -> None:
        self._agent = agent
        self._changed = threading.Condition()
        self._sleepers: set[Callable[[], object]] = set()
        self._running = False

    def _run(self) -> None:
        poller = select.poll()
        poller.register(_core.agent_fd(self._agent), select.POLLIN)
        while True:
            poller.poll()
            _core.agent_clear_fd(self._agent)
            with self._changed:
                for wake in self._sleepers:
                    with contextlib.suppress(RuntimeError):  # its event loop has closed
                        wake()
                self._sleepers.clear()
                self._running = self._changed.wait_for(lambda: bool(self._sleepers), LINGER_S)
                if not self._running:
                    return

    @contextlib.contextmanager
    def _ringing(self, wake: Callable[[], object]) -> Iterator[None]:
        """Calls `wake` once, after any news that comes from now on."""
        with self._changed:
            self._sleepers.add(wake)
            self._changed.notify()
            if not self._running:
                threading.Thread(target=self._run, name="towline-bell", daemon=True).start()
                self._running = True
        try:
            yield
        finally:
            with self._changed:
                self._sleepers.discard(wake)

    def wait(self, attempt: Callable[[int], T | None], timeout: float | None, what: str) -> T:
        """Calls `attempt` with the milliseconds that it may take, until it gives something."""
        deadline = Deadline(timeout)
        result = attempt(deadline.slice_ms())
        while result is None:
            deadline.check(what)
            news = threading.Event()
            with self._ringing(news.set):
                if (result := attempt(0)) is None:
                    news.wait(deadline.left())
                    result = attempt(0)
        return result

    async def wait_async(self, attempt: Callable[[int], T | None]) -> T:
        loop, news = asyncio.get_running_loop(), asyncio.Event()
        while (result := attempt(0)) is None:
            news.clear()
            with self._ringing(lambda: loop.call_soon_threadsafe(news.set)):
                if (result := attempt(0)) is not None:
                    break
                await news.wait()
        return result


def flush(attempt: Callable[[int], int], timeout: float | None, what: str) -> None:
    """Repeats a C flush, which returns as soon as it is over, in slices that let Ctrl-C in."""
    in_slices(lambda milliseconds: None if attempt(milliseconds) else True, timeout, what)


def in_slices(attempt: Callable[[int], T | None], timeout: float | None, what: str) -> T:
    """The same for a C wait that has a result, and gives None while it has none."""
    deadline = Deadline(timeout)
    while (result := attempt(deadline.slice_ms())) is None:
        deadline.check(what)
    return result


def interruptibly(call: Callable[[], T]) -> T:
    """Makes a call that is deaf to Ctrl-C on a thread of its own, which Ctrl-C leaves behind."""
    if threading.current_thread() is not threading.main_thread():
        return call()
    results: list[T] = []
    errors: list[Exception] = []

    def run() -> None:
        try:
            results.append(call())
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=run, name="towline-call", daemon=True)
    thread.start()
    thread.join()
    if errors:
        raise errors.pop()
    return results[0]
