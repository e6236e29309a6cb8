"""Transfers, and waiting for them."""

from __future__ import annotations

from collections.abc import Generator, Iterable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypeVar

from towline import _core
from towline._waiting import Deadline
from towline.blocks import Blocks
from towline.errors import Error, InvalidError, class_of
from towline.links import Link, link_of
from towline.memory import Loan

if TYPE_CHECKING:
    from typing_extensions import Self

    from towline.agent import Agent

READ, WRITE = 0, 1

Priority = Literal["normal", "urgent", "background"]
_PRIORITIES = ("normal", "urgent", "background")


class Telemetry(NamedTuple):
    """Times are in seconds, and `start` is on the clock of time.monotonic()."""

    start: float
    post_time: float
    transfer_time: float
    bytes: int
    blocks: int
    merged_blocks: int


class Times(NamedTuple):
    """Where a transfer's time has gone, in seconds. They add up to the time since its post."""

    queued: float
    connecting: float
    page_faults: float
    moving: float
    notifying: float


class Progress(NamedTuple):
    bytes: int
    moved_bytes: int
    """So far. They promise nothing: only a transfer that is done has its bytes in place."""
    running: bool
    phase: str
    """The field of `times` that it is in, or ended in."""
    times: Times


class Estimate(NamedTuple):
    seconds: float
    margin: float


class Route(NamedTuple):
    name: str
    usable: bool
    reason: str
    """Why it is off or was passed over; empty otherwise."""
    links: tuple[Link, ...] = ()
    """Its paths to the transfer's peer, if that is on another host."""


def number_of(priority: Priority) -> int:
    if priority not in _PRIORITIES:
        raise InvalidError(f"the priority {priority!r} is none of {', '.join(_PRIORITIES)}")
    return _PRIORITIES.index(priority)


def handle_of_stream(stream: Any) -> int:
    handle: int = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    return handle


def _start(request: _core.Handle, after: Any) -> None:
    if after is None:
        _core.request_post(request)
    else:
        _core.request_post_after(request, handle_of_stream(after))


class Transfer:
    """Made by Agent.read() and Agent.write(). Wait for it, await it, or poll done().

    Leaving it as a context manager cancels it. Merely dropping it lets it finish; a failure is
    then logged.
    """

    def __init__(
        self,
        direction: int,
        local: Blocks,
        remote: Blocks,
        merge: bool,
        durable: bool,
        direct: bool,
    ) -> None:
        if len(local) != len(remote):
            raise InvalidError(
                f"{len(local)} local blocks cannot pair with {len(remote)} remote ones"
            )
        # First, so that it is dropped first: an agent that goes with it cancels what is still held.
        self._handle = _core.request_create(
            direction,
            local._prepared,
            local._indices,
            remote._prepared,
            remote._indices,
            len(local),
            merge,
            durable,
            direct,
        )
        self._agent = local._agent
        self._count = len(local)
        self._loan: Loan | None = None
        self._posts = 0

    def _prioritise(self, priority: Priority) -> None:
        _core.request_prioritise(self._handle, number_of(priority))

    def post(
        self,
        notify: bytes | str | None = None,
        *,
        after: Any = None,
        priority: Priority | None = None,
    ) -> Self:
        """Starts it, for the first time or again. `notify` and `priority` replace its own.

        It raises only if it cannot start. A failure after that is raised by wait() and done().

        Nothing moves until the work now on the CUDA stream `after` has ended. That is a stream of
        torch's or CuPy's, or its handle.
        """
        if priority is not None:
            self._prioritise(priority)
        if notify is not None:
            _core.request_notify(self._handle, notify)
        if self._loan is None:
            _start(self._handle, after)
            return self
        hold = self._loan.hold()
        try:
            _start(self._handle, after)
        finally:  # also if Ctrl-C strikes as the call returns
            self._posts += 1
            _core.keep(self._handle, hold)
        return self

    def _end_loan(self, posts: int) -> None:
        """Unless another thread has posted it again since there were that many `posts`."""
        if self._loan is not None and posts == self._posts:
            _core.keep(self._handle, None)

    def done(self) -> bool:
        """Whether every byte is in place and the notification delivered. Raises if it failed."""
        posts = self._posts
        try:
            if _core.request_status(self._handle):
                return False
        except Error:
            self._end_loan(posts)
            raise
        self._end_loan(posts)
        return True

    def _has_ended(self) -> bool:
        return _core.request_wait_any((self._handle,), 0) == 0

    def wait(self, timeout: float | None = None) -> Self:
        """Raises TimeoutError after `timeout` seconds, and the transfer goes on."""
        wait_any((self,), timeout).done()
        return self

    def __await__(self) -> Generator[Any, None, Self]:
        return self._agent._bell.wait_async(lambda _: self if self.done() else None).__await__()

    def cancel(self) -> None:
        """Stops it. On return nothing touches the local blocks."""
        posts = self._posts
        _core.request_cancel(self._handle)
        self._end_loan(posts)

    def failures(self) -> dict[int, type[Error]]:
        """Once it has ended: the blocks that failed, by position, and how. The others are whole."""
        failed = _core.request_failures(self._handle, self._count)
        return {index: class_of(status) for index, status in failed}

    def telemetry(self) -> Telemetry:
        start, post, transfer, *counts = _core.request_telemetry(self._handle)
        return Telemetry(start / 1e9, post / 1e9, transfer / 1e9, *counts)

    def progress(self) -> Progress:
        """Of the last post, whether it is running, done or has failed."""
        size, moved, running, phase, spent = _core.request_progress(self._handle)
        return Progress(size, moved, running, phase, Times(*(ns / 1e9 for ns in spent)))

    def estimate(self) -> Estimate:
        duration, margin = _core.request_estimate(self._handle)
        return Estimate(duration / 1e9, margin / 1e9)

    @property
    def route(self) -> str:
        """The route of the last post, or the one that the first would take."""
        return _core.request_route(self._handle)

    def explain(self) -> list[Route]:
        """Every route, with why it was passed over and with its links to the peer."""
        links = [link_of(link) for link in _core.request_links(self._handle)]
        return [
            Route(name, usable, reason, tuple(link for link in links if link.route == name))
            for name, usable, reason in _core.request_explain(self._handle)
        ]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()


class Waitable(Protocol):
    """A Transfer, a TensorTransfer or an Arrival."""

    _agent: Agent

    def _has_ended(self) -> bool: ...

    def done(self) -> bool: ...


W = TypeVar("W", bound=Waitable)


def wait_any(transfers: Iterable[W], timeout: float | None = None) -> W:
    """One of an agent's transfers that has ended. Its done() raises if it failed."""
    listed = list(transfers)
    if not listed:
        raise InvalidError("there is no transfer to wait for")
    handles = tuple(transfer._handle for transfer in listed if isinstance(transfer, Transfer))

    def attempt(milliseconds: int) -> W | None:
        if len(handles) < len(listed):
            return next((transfer for transfer in listed if transfer._has_ended()), None)
        index = _core.request_wait_any(handles, milliseconds)
        return listed[index] if index >= 0 else None

    if len(handles) < len(listed) and any(one._agent is not listed[0]._agent for one in listed):
        raise InvalidError("the transfers belong to several agents")
    return listed[0]._agent._bell.wait(attempt, timeout, "the transfer did not end")


def wait_all(transfers: Iterable[Waitable], timeout: float | None = None) -> None:
    """Waits until all have ended, then raises the first failure."""
    listed, deadline = list(transfers), Deadline(timeout)
    for transfer in listed:
        wait_any((transfer,), deadline.left())
    for transfer in listed:
        transfer.done()
