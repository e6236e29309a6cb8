"""Getting metadata from one agent to another. docs/discovery.md has the settings."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

from towline import _core, _waiting
from towline.errors import ClosedError, Error

if TYPE_CHECKING:
    from typing_extensions import Self

    from towline.agent import Agent


def as_text(settings: dict[str, object]) -> dict[str, str]:
    return {
        key: ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
        for key, value in settings.items()
        if value is not None
    }


class Discovery:
    """A metadata listener, its client and a store (etcd or a TCPStore), for one agent.

    Each call blocks until done.
    """

    def __init__(self, agent: Agent, **settings: object) -> None:
        self._agent = agent
        self._turn = _waiting.ProcessLock()
        self._handle: _core.Handle | None = _core.discovery_create(agent._handle, as_text(settings))
        self.port = _core.discovery_port(self._handle)
        """The port of `listen`, or 0."""

    def _do(
        self,
        verb: str,
        first: str | None = None,
        second: str | None = None,
        blob: bytes | None = None,
    ) -> None:
        # A flush reports one failure for all that is queued, so calls take turns.
        with self._turn:
            with contextlib.suppress(Error):  # that of a call which Ctrl-C interrupted
                self._flush()
            _core.discovery_queue(self._open(), verb, first, second, blob)
            self._flush()

    def _open(self) -> _core.Handle:
        """Never store the result: a traceback would keep the listener alive after close()."""
        if self._handle is None:
            raise ClosedError("this discovery is closed")
        return self._handle

    def _flush(self) -> None:
        _waiting.flush(lambda slice_ms: _core.discovery_flush(self._open(), slice_ms), None, "")

    def send(self, address: str, metadata: bytes | None = None) -> None:
        """Gives the listener at "host:port" the agent's metadata."""
        self._do("send", address, blob=metadata)

    def fetch(self, address: str) -> None:
        """Loads the agent that listens at `address`."""
        self._do("fetch", address)

    def withdraw(self, address: str) -> None:
        """Tells the listener at `address` to forget this agent."""
        self._do("withdraw", address)

    def publish(self, label: str | None = None, metadata: bytes | None = None) -> None:
        """Keeps the agent's metadata in the store until unpublish() or close()."""
        self._do("publish", label, blob=metadata)

    def lookup(self, peer: str, label: str | None = None) -> None:
        """Loads a peer from the store. With etcd, forgets it once it withdraws or dies."""
        self._do("lookup", peer, label)

    def unpublish(self) -> None:
        self._do("unpublish")

    def close(self) -> None:
        self._handle = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
