"""Files, block devices and objects, as the remote side of a transfer."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeAlias

from towline import _core
from towline.blocks import Blocks, make_list
from towline.errors import ClosedError, InvalidError

if TYPE_CHECKING:
    from typing_extensions import Self

    from towline.agent import Agent

OBJECT, FILE = 3, 4

PathLike: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]


class HasDescriptor(Protocol):
    def fileno(self) -> int: ...


class Stat(NamedTuple):
    size: int
    mode: int
    """As in os.stat(); 0 for an object."""
    modified: int
    """Seconds since 1970, or 0 if unknown."""


class Storage:
    """A registered file, block device or object, from Agent.open_file() or Agent.open_object()."""

    def __init__(self, agent: Agent, memory_type: int, device: int, name: object) -> None:
        self.device = device
        self._agent = agent
        self._type = memory_type
        self._name = name
        self._closed = threading.Lock()

    def __repr__(self) -> str:
        return f"<towline.Storage {self._name!r}>"

    def pages(self, size: int, count: int = 1, *, offset: int = 0) -> Blocks:
        """`count` adjacent blocks of `size` bytes. Writing past the end makes a file longer."""
        return pages_of((self,), size, count, offset=offset)

    def close(self) -> None:
        """Deregisters. Transfers that use it fail, and a descriptor that was given stays open."""
        if self._closed.acquire(blocking=False):
            with contextlib.suppress(ClosedError):
                _core.deregister(self._agent._handle, make_list(self._type, [(0, 0, self.device)]))
            self._agent._descriptors.pop(self.device, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def pages_of(storages: Iterable[Storage], size: int, count: int = 1, *, offset: int = 0) -> Blocks:
    """The pages() of several files, or of several objects, one after the other."""
    listed = list(storages)
    if len({(one._agent, one._type) for one in listed}) != 1:
        raise InvalidError("pages come from the files, or from the objects, of one agent")
    for one in listed:
        if one._closed.locked():
            raise ClosedError(f"{one!r} is closed")
    rows = [(offset, size, one.device, size, count) for one in listed]
    return Blocks(listed[0]._agent, None, make_list(listed[0]._type, rows))


def open_file(
    agent: Agent, file: PathLike | int | HasDescriptor, read_only: bool, **options: bool
) -> Storage:
    asked = [name for name, wanted in options.items() if wanted]
    if isinstance(file, str | bytes | os.PathLike):
        mode = ",".join(["ro" if read_only else "rw", *asked]).encode()
        device = _core.storage_open(agent._handle, FILE, mode + b":" + os.fsencode(file), read_only)
    elif asked:
        raise InvalidError(f"{asked[0]} applies to a path; open the descriptor as you want it")
    else:
        device = file if isinstance(file, int) else file.fileno()
        with agent._registering:
            # Blocks and deregistration go by the number, so it must stand for one thing.
            if device in agent._descriptors:
                raise InvalidError(f"descriptor {device} is registered already; close that first")
            _core.register(agent._handle, make_list(FILE, [(0, 0, device)]), read_only)
            agent._descriptors[device] = file
    return Storage(agent, FILE, device, file)


def query(agent: Agent, memory_type: int, names: Iterable[PathLike]) -> list[Stat | None]:
    if isinstance(names, str | bytes):
        raise TypeError("a query takes several names, such as [name]")
    blocks = _core.list_create(memory_type)
    _core.list_add(blocks, [(0, 0, 0, os.fsencode(name)) for name in names], 4)
    return [Stat(*one) if one else None for one in _core.storage_query(agent._handle, blocks)]
