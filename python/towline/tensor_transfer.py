"""Transfers of named tensors. See docs/tensors.md."""

from __future__ import annotations

import sys
from collections.abc import Generator, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from towline import _core
from towline._torch import is_tensor
from towline.errors import Error, InvalidError
from towline.tensors import PeerTensors, Tensors, listed
from towline.transfer import Priority, handle_of_stream, number_of

if TYPE_CHECKING:
    from typing_extensions import Self

    from towline.agent import Agent


class Pages(NamedTuple):
    """Pairs index ours[i] of our tensors with index theirs[i] of the peers', in one dimension.

    The indices are into the whole tensors, whose sizes in that dimension may then differ.
    """

    dimension: int
    ours: Any
    theirs: Any = None
    """None for the same as `ours`."""


class TensorProgress(NamedTuple):
    bytes: int
    """Counted in the peers' dtypes."""
    moved_bytes: int
    """So far. They promise nothing: only a tensor that has arrived has its bytes in place."""
    tensors: int
    arrived: int
    running: bool


class Part(NamedTuple):
    """What one source or target has to do with a transfer."""

    peer: str
    bytes: int
    """In the plan."""
    moved_bytes: int
    """By the last post, as is the rest."""
    route: str
    lost: bool


class Update(NamedTuple):
    """How a pull from published tensors has got its bytes."""

    received_bytes: int
    """Of hashes, deltas and whole copies."""
    relayed_bytes: int
    """Those of them that came from other readers."""
    patched_bytes: int
    """Of our tensors that deltas have brought up to date."""


class _Awaited:
    _agent: Agent
    _handle: _core.Handle
    _name: str | None = None

    def _attempt(self, milliseconds: int) -> Self | None:
        return None if _core.transfer_wait(self._handle, self._name, milliseconds) else self

    def _has_ended(self) -> bool:
        try:
            return self.done()
        except Error:
            return True

    def done(self) -> bool:
        """Whether every byte is in place. Raises if the transfer has failed before that."""
        return self._attempt(0) is not None

    def wait(self, timeout: float | None = None) -> Self:
        """Raises TimeoutError after `timeout` seconds, and the transfer goes on."""
        return self._agent._bell.wait(self._attempt, timeout, "the tensors did not arrive")

    def __await__(self) -> Generator[Any, None, Self]:
        return self._agent._bell.wait_async(self._attempt).__await__()


class Arrival(_Awaited):
    """One tensor or layer of a transfer's current post. Wait for it, await it, or poll done()."""

    def __init__(self, transfer: TensorTransfer, name: str) -> None:
        self._agent, self._handle, self._name = transfer._agent, transfer._handle, name
        self._transfer = transfer


def _indices(pages: Any) -> Any:
    return pages.tolist() if is_tensor(pages) else pages


class TensorTransfer(_Awaited):
    """Made by Agent.pull() and Agent.push(). Wait for it, await it, or poll done().

    Leaving it as a context manager cancels it. Merely dropping it lets it finish; a failure is
    then logged.
    """

    def __init__(
        self,
        agent: Agent,
        direction: int,
        ours: Tensors,
        theirs: PeerTensors | Iterable[PeerTensors],
        names: str | Iterable[str] | None,
        pages: Pages | None,
        cast: bool,
        deltas: bool | None = None,
        relay: bool = True,
    ) -> None:
        sets = listed(theirs)
        if not isinstance(ours, Tensors):
            raise TypeError(
                "it takes our Agent.tensors(), and the Agent.attach() of others' shares"
            )
        if ours._agent is not agent:
            raise InvalidError("our tensors belong to another agent")
        dimension, here, there = Pages(0, None) if pages is None else Pages(*pages)
        if pages is not None and here is None:
            raise TypeError("our pages are integers, not None")
        agent._keeper.free_ended()
        self._agent, self._ours, self._peers = agent, ours, [one.peer for one in sets]
        self._handle = _core.transfer_create(
            direction,
            ours._handle,
            tuple(one._handle for one in sets),
            None if names is None else (names,) if isinstance(names, str) else tuple(names),
            dimension,
            _indices(here),
            _indices(here if there is None else there),
            cast,
            0 if deltas is None else 1 if deltas else 2,
            relay,
        )
        _core.keep(self._handle, ours._handle)

    def __del__(self) -> None:
        if hasattr(self, "_handle") and not sys.is_finalizing():
            self._agent._keeper.take_over(self._handle)

    def _set(self, notify: bytes | str | None, priority: Priority | None) -> None:
        if priority is not None:
            _core.transfer_prioritise(self._handle, number_of(priority))
        if notify is not None:
            _core.transfer_notify(self._handle, notify)

    def post(
        self,
        notify: bytes | str | None = None,
        *,
        after: Any = None,
        priority: Priority | None = None,
    ) -> Self:
        """Starts it, for the first time or again. The arguments are as in Transfer.post().

        It raises only if it cannot start. A failure after that is raised by wait() and done().
        """
        self._set(notify, priority)
        _core.transfer_post(self._handle, None if after is None else handle_of_stream(after))
        return self

    def arrival(self, name: str) -> Arrival:
        """Of one tensor, or of a layer: "layers.3" stands for all that start with "layers.3."."""
        return Arrival(self, name)

    def cancel(self) -> None:
        """Stops it. On return nothing touches our tensors."""
        _core.transfer_cancel(self._handle)

    def progress(self) -> TensorProgress:
        """Of the last post, whether it is running, done or has failed."""
        return TensorProgress(*_core.transfer_progress(self._handle))

    @property
    def version(self) -> int | None:
        """That the last post has brought. None until it has, or if the sources are unpublished."""
        return _core.transfer_update(self._handle)[0] or None

    def update(self) -> Update:
        """Of the last post, as progress() is."""
        return Update(*_core.transfer_update(self._handle)[1:])

    def explain(self) -> list[Part]:
        """The part of each source or target, in the order in which they were given."""
        parts = _core.transfer_parts(self._handle)
        return [Part(peer, *part) for peer, part in zip(self._peers, parts, strict=True)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()
